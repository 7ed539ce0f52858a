"""Runs cells on a provider that forgets: the runner and the snapshot travel with every call."""

import secrets
from collections import deque

from ..cells import Cell
from ..errors import (
    Interrupted,
    ProviderError,
    ShortWindowError,
    TooLargeError,
    UnexpectedReplyError,
    UnknownOutcomeError,
)
from ..jobs import Completed, Job
from ..payment.purse import Purse
from ..providers import advice_for_size
from ..runner import envelope
from ..state.shipment import describe, ship
from ..units import size
from . import bundle
from .base import RUNNER_BYTES, Executor, Flight, Load, may_have_run


class OneShot(Executor):
    has_bzip2 = False  # as the last reply said
    guessed_wrong = False  # about which of the runner's modules a cell needs

    def fresh(self) -> Executor:
        return OneShot(self.provider, keeps_state=False)

    def pack(self, cells: list[Cell], isolated: bool = False) -> Load:
        """An `isolated` cell may read the state, but has a folder of its own and changes nothing."""
        provider, marker = self.provider, secrets.token_hex(6)
        reach, orders = self.reach(cells)
        given = sum(len(blob) for cell in cells for blob in cell.inputs.values())
        room = provider.safe_request_bytes - RUNNER_BYTES - given - sum(len(cell.text) for cell in cells)
        shipment = ship(self.snapshot, reach, set(), room, every_name=False)
        needs_state = self.keeps_state and not (isolated and not reach.variables and not shipment.blobs)
        first = orders[0]["seconds"]
        seconds = max(first, min(provider.shared_seconds(first), self.longest_run)) if cells[1:] else first
        # A value that could never be sent back is not worth fetching. One that passes only a limit learnt from a
        # refusal is kept, so that it can go to another provider.
        value_bytes = min(provider.one_reply_bytes - 10_000, type(provider).request_bytes - RUNNER_BYTES)
        request = {
            "marker": marker,
            "token": marker if isolated else self.token,
            "cells": orders,
            "state": {"names": shipment.names, "lost": shipment.lost} if needs_state else None,
            "save": not isolated,
            "described": [about.type for name in reach.variables if (about := self.snapshot.about.get(name))],
            "keep": False,
            "limits": self.limits(seconds, provider.one_reply_bytes, value_bytes),
            "inline_bytes": provider.stdout_bytes if provider.spill_files else 10**9,
            "spill_bytes": provider.spill_bytes,
        }
        moves_values = any(cell.inputs or cell.options.outputs for cell in cells)
        markers = shipment.markers(self.snapshot) | (bundle.EVERYTHING if self.guessed_wrong else set())
        modules = bundle.packed(
            bundle.modules_for(reach, set(markers) if needs_state else None, moves_values), self.has_bzip2
        )
        cargo = envelope.pack_cargo(shipment.blobs, modules, request)
        return Load(cells, reach, shipment, cargo, marker, seconds + provider.grace + provider.margin, needs_state)

    def fit(self, cells: list[Cell], isolated: bool = False) -> Load:
        """Pack as many cells as fit, without holding back anything that they would get alone."""
        provider = self.provider
        while True:
            load = self.pack(cells, isolated)
            is_roomy = len(load.cargo) < provider.safe_request_bytes // 2 and not load.shipment.held_files
            if len(cells) == 1 or (is_roomy and not load.reach.is_dynamic) or self._is_complete(load):
                break
            cells = cells[: len(cells) // 2]
        if len(load.cargo) > provider.request_bytes:
            raise self._too_large(load)
        return load

    def _too_large(self, load: Load) -> TooLargeError:
        provider, cell = self.provider, load.cells[0]
        source = len(cell.text.encode())
        parts = [describe(self.snapshot, load.shipment, cell.inputs), f"source {size(source)}" if source > 1000 else ""]
        return TooLargeError(
            f"This cell needs {size(len(load.cargo))} in the sandbox, compressed ({', '.join(filter(None, parts))}), "
            f"but {provider.name} takes at most {provider.request_bytes:,} bytes a call. "
            f"{advice_for_size(len(load.cargo), provider.name)}"
        )

    def _is_complete(self, load: Load) -> bool:
        has_everything = len(load.shipment.blobs) == len(self.snapshot.groups)
        return has_everything and len(load.cargo) <= self.provider.safe_request_bytes

    def job(self, load: Load) -> Job:
        return self.provider.runner_job(load.cargo, load.seconds, load.has_state)

    def launch(self, cells: list[Cell], purse: Purse) -> None:
        self.leave_flight(purse)
        load, paid = self.fit(cells), purse.paid
        try:
            done = self._try(load, purse)
            while not done:
                load, paid = self.fit(cells), purse.paid
                done = self._try(load, purse)
            self.has_bzip2 = False
            flight, reply = Flight(deque(load.cells)), self.open_report(done, load.marker)
            reply.running, self.has_bzip2 = False, reply.bzip2
            self.snapshot.wanted.clear()
            self.accept(flight, reply)
        except (UnknownOutcomeError, UnexpectedReplyError, Interrupted) as error:
            if purse.paid > paid:
                error.add(f"{may_have_run(load.cells)} No change to your variables or files counts.")
            raise
        self.flight = flight
        self.guessed_wrong |= any(envelope.PACKAGE in loss.reason for loss in flight.losses.values())
        self.note_held_files(load, purse)

    def _try(self, load: Load, purse: Purse) -> Completed | None:
        """None if the call was turned away for a limit that is now known, and that the next load will keep to."""
        provider, window = self.provider, self.provider.window
        try:
            return self.submit([self.job(load)], purse)[0]
        except ShortWindowError:
            if provider.window >= window:
                raise
        except ProviderError as error:
            if error.status != 413 or len(load.cargo) < RUNNER_BYTES:
                raise
            provider.request_bytes = len(load.cargo) * 99 // 100
            purse.notice(f"{provider.name} refused a call of {size(len(load.cargo))} as too large, without running it.")
        return None
