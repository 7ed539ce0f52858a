"""The client's end of the wire format (see `frames`), and the short programs that carry it. It does not travel."""

import binascii
import hashlib
import json
import marshal
import re
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # validating needs pydantic, which `%load_ext` should not wait for
    from .messages import Question, Request

MAX_HEADER_BYTES = 64_000_000

# `C` is the cargo. Collecting garbage would only slow the start; the worker turns it on again.
_BOOT = (
    "import gc,marshal,sys,zlib;gc.disable();P=sys.modules['_sandbox']=type(sys)('_sandbox');"
    "P.__path__=[];P.sources=marshal.loads(zlib.decompress(marshal.loads(C)[1]));"
    "exec(compile(P.sources['runner/loader'],'<sandbox>','exec'),vars(P));"
)
# Followed by a token, this is what the runner's `work_folder` gives.
WORK_FOLDER = "('/workspace' if os.access('/workspace',os.W_OK) else '/tmp')+'/sandbox-'"

# What each call to a leased sandbox runs: store a chunk of a file, then hand a question to the resident.
# It writes through a buffered file of its own: with PYTHONUNBUFFERED, one write to stdout may take only a part.
_RELAY = """import base64,fcntl,os,socket,sys
PATH,OFFSET,START,SEQUENCE,ASK={arguments!r}
D=os.path.dirname(PATH);os.makedirs(D,0o700,True);os.chdir(D)
with open(os.open(PATH,os.O_WRONLY|os.O_CREAT),'wb') as f:
 f.seek(OFFSET);f.write(base64.b85decode(''.join(sys.argv[1:])))
if ASK:
 k=open('lock','w');fcntl.flock(k,fcntl.LOCK_EX);s=socket.socket(socket.AF_UNIX)
 if s.connect_ex('socket'):
  if not START:open('closed','w').write(str(SEQUENCE));print({absent!r});sys.exit()
  import subprocess as p
  if os.path.exists('socket'):os.remove('socket')
  l=socket.socket(socket.AF_UNIX);l.bind('socket');l.listen(16)
  p.Popen([sys.executable,'-c',{boot!r}],stdin=l,stdout=p.DEVNULL,stderr=p.DEVNULL,
   start_new_session=True,env=dict(os.environ,PYTHONHASHSEED='0'))
  l.close();s=socket.socket(socket.AF_UNIX);s.connect('socket')
 k.close();s.sendall(ASK.encode()+b'\\n')
 with open(1,'wb',closefd=False) as f:f.write(s.makefile('rb').read())
"""
# Runs statements that turn the question Q into the bytes R, in a session's working directory, and frames R.
_READER = """import base64,json,os,sys,zlib
os.chdir({folder}+{token!r})
Q=json.loads(''.join(sys.argv[1:]));{statements}
with open(1,'wb',closefd=False) as f:f.write(b'{marker}:%d:%s:{marker}'%(zlib.crc32(R),base64.b64encode(R)))
"""
BASE64_ON_STDIN = "binascii.a2b_base64(sys.stdin.buffer.read())"
RESIDENT_ABSENT = "sandbox-kernel: no resident interpreter"


@dataclass(frozen=True, eq=False)
class Parcel:
    """Bytes that can be stored in a sandbox once, and then used by name."""

    data: bytes

    @cached_property
    def name(self) -> str:
        return hashlib.blake2b(self.data, digest_size=12).hexdigest()


@dataclass(frozen=True)
class Cargo:
    """All that one run is given. What is `shared` comes first, so that its upload can serve another request."""

    shared: Parcel
    own: bytes

    def __len__(self) -> int:
        return len(self.shared.data) + len(self.own)

    @cached_property
    def data(self) -> bytes:
        return self.shared.data + self.own


def pack_runner(sources: dict[str, str]) -> bytes:
    return zlib.compress(marshal.dumps(sources, 2), 9)


def pack_shared(blobs: dict[str, bytes], runner: bytes) -> Parcel:
    return Parcel(marshal.dumps((blobs, runner), 2))


def pack_request(request: "Request") -> bytes:
    packed = zlib.compress(marshal.dumps(request, 2))  # type: ignore[arg-type]
    return packed + len(packed).to_bytes(4)


def one_shot_program(cargo_expression: str, restart_seeded: bool = False) -> str:
    """Python source that runs the cargo which `cargo_expression` evaluates to.

    Strings must hash alike on every call. Where a request cannot set the environment, `restart_seeded`
    makes the script start itself again with the seed.
    """
    restart = ""
    if restart_seeded:
        restart = (
            "os.getenv('PYTHONHASHSEED')=='0' or "
            "os.execve(sys.executable,[sys.executable,__file__],dict(os.environ,PYTHONHASHSEED='0'));"
        )
    start = "from _sandbox.runner.process.oneshot import main;main(C)"
    return f"import os,sys;{restart}import binascii;C={cargo_expression};{_BOOT}{start}"


def relay_program(path: str, offset: int, question: "Question | None" = None, start: bool = False) -> str:
    """The resident's socket is beside `path`. With `start`, one that is absent is started from that file."""
    boot = f"C=open('cargo','rb').read();{_BOOT}del C;from _sandbox.runner.process.resident import main;main()"
    asking = (question["sequence"], json.dumps(question, separators=(",", ":"))) if question else (0, "")
    return _RELAY.format(arguments=(path, offset, start, *asking), absent=RESIDENT_ABSENT, boot=boot)


def reading_program(token: str, statements: str, marker: str) -> str:
    return _READER.format(folder=WORK_FOLDER, token=token, statements=statements, marker=marker)


def inflate(data: bytes, limit: int) -> tuple[bytes, bytes]:
    """Decompress at most `limit` bytes; also return what follows the compressed stream."""
    stream = zlib.decompressobj()
    try:
        plain = stream.decompress(data, limit + 1)
    except zlib.error as error:
        raise ValueError(f"damaged compressed data ({error})") from error
    if len(plain) > limit:
        raise ValueError(f"it expands to more than {limit:,} bytes")
    if not stream.eof:
        raise ValueError("the compressed data is cut short")
    return plain, stream.unused_data


class CutShort(ValueError):
    pass


def bytes_within(characters: int) -> int:
    """How many bytes can be framed in a stream that was cut at that length, with room for the cutter's own note."""
    return (characters - 300) * 3 // 4


def unframe(stdout: str, marker: str, spilled: bytes = b"") -> bytes | None:
    """The bytes framed in `stdout`, or None without a frame. Raises ValueError if it is damaged."""
    if marker not in stdout:
        return None
    found = re.search(f"{marker}:([0-9]{{1,10}}):([A-Za-z0-9+/=]*):{marker}", stdout)
    if not found:
        raise CutShort("the result is cut short")
    body = binascii.a2b_base64(found[2]) or spilled
    if zlib.crc32(body) != int(found[1]):
        raise ValueError("the result's checksum is wrong")
    return body


def decode(body: bytes) -> Any:
    """Raises ValueError if it is damaged."""
    header, tail = inflate(body, MAX_HEADER_BYTES)
    # Counting first is far cheaper than finding out that 20 million empty lists fill the memory.
    if sum(header.count(sign) for sign in b"[{,") > 4_000_000:
        raise ValueError("the result has too many parts")
    taken = 0

    def take_bytes(item: dict[str, Any]) -> Any:
        nonlocal taken
        if "\0" not in item:
            return item
        start, end = item["\0"]
        if start != taken or not start <= end <= len(tail):
            raise ValueError("the result points outside itself")
        taken = end
        return tail[start:end]

    try:
        return json.loads(header, object_hook=take_bytes)
    except (RecursionError, TypeError) as error:
        raise ValueError(f"the result is malformed ({type(error).__name__})") from error
