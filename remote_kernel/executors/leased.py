"""An executor whose calls need a sandbox to be bought first. It runs jobs; `resident` adds cells."""

from ..errors import ProviderError
from ..jobs import Completed, Job
from ..payment.call import Call
from ..payment.purse import Purse
from ..providers.blockrun import BlockRun, is_unknown_sandbox
from .base import Executor
from .lease import Lease
from .relay import SandboxGone


class Leased(Executor):
    provider: BlockRun

    def __init__(self, provider: BlockRun, lease: Lease | None = None) -> None:
        """Given another executor's `lease`, it shares that sandbox and keeps no state."""
        super().__init__(provider, keeps_state=lease is None)
        self.lease = lease or Lease(provider, self.token)
        self.jobs_ran_in: str | None = None  # the sandbox, if they did since its files were last looked at

    def has_time(self, seconds: float) -> bool:
        return self.lease.left >= seconds

    def time_left(self) -> float | None:
        return self.lease.left or None

    def choose_machine(self, gpu: str, lifetime: float | None, purse: Purse) -> None:
        """A GPU is bought at once, so that the user is asked while the choice is fresh."""
        lease, before = self.lease, (self.lease.chosen_gpu, self.lease.chosen_lifetime)
        lease.choose(gpu, lifetime)
        try:
            if gpu:
                lease.look_for_paid_sandbox(purse)
            if gpu and not lease.left and not lease.reattach(purse):
                self.prepare(0, 1, purse)
        except BaseException:
            lease.chosen_gpu, lease.chosen_lifetime = before
            raise

    def plan_with(self, create: Call | None, price: int, purse: Purse, purpose: str) -> Call | None:
        """Set aside `price`, and the fee of the sandbox to `create`, which the user confirms if it has a GPU."""
        if create and self.lease.chosen_gpu:
            create = self.lease.confirm_gpu(create, purse)
        fee = create.approved_price or purse.account.likely_price(create) if create else 0
        purse.plan(fee + price, purpose)
        return create

    def prepare(self, price: int, seconds: float, purse: Purse, purpose: str = "This cell") -> None:
        lease = self.lease
        lease.look_for_paid_sandbox(purse)
        create = lease.next_call(seconds, False, 0, purse.room - price) if lease.left < seconds else None
        if create := self.plan_with(create, price, purse, purpose):
            lease.buy(create, purse)

    def note_unseen_files(self, purse: Purse) -> None:
        """If their sandbox is gone."""
        if self.keeps_state and self.jobs_ran_in and (self.jobs_ran_in != self.lease.sandbox_id or not self.lease.left):
            self.jobs_ran_in = None
            purse.notice(
                "Any change that --lang or --raw cells made to files since the last Python cell went with "
                "the old sandbox."
            )

    def call_for(self, jobs: list[Job]) -> Call:
        return self.provider.request(jobs, self.lease.sandbox_id, self.token if self.keeps_state else "")

    def submit(self, jobs: list[Job], purse: Purse) -> list[Completed]:
        self.note_unseen_files(purse)
        earlier = self.jobs_ran_in
        sandbox_id = self.jobs_ran_in = self.lease.sandbox_id
        try:
            return super().submit(jobs, purse)
        except ProviderError as error:
            if not is_unknown_sandbox(error):
                raise
            if self.lease.sandbox_id == sandbox_id:  # else it has been replaced already
                self.lease.drop()
            self.jobs_ran_in = earlier
            raise SandboxGone("blockrun no longer has the sandbox, so the job did not run.") from None
