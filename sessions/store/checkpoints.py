"""The moments of a replay from which a seek sets out."""

import io
import pickle
import zlib
from typing import Any

from specview.sessions.model.history import History
from specview.sessions.model.request import Ledger
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting
from specview.sessions.model.spool import Spool, SpooledList
from specview.sessions.model.starts import Starts

_Name = tuple[str | int, ...]  # its kind, and what finds it
# Forks share the first three, and a drafting may be nested too deeply to pickle.
_HELD_AS_THEY_ARE = (Ledger, Spool, Starts, Drafting)


class Checkpoints(SpooledList[Session]):
    """Moments of `whole`, with only a name for what forks share. Each read gives a new fork."""

    def __init__(self, whole: Session) -> None:
        super().__init__(whole.spool)
        self._requests = whole.requests
        self._held: dict[int, Any] = {}

    def pack(self, item: Session) -> bytes:
        owners = {id(request.rounds): request for request in item.requests.running.values()}
        held = self._held

        class Pickler(pickle.Pickler):
            def persistent_id(self, obj: object) -> _Name | None:
                if type(obj) is History:
                    if owner := owners.get(id(obj)):  # held, every answer would stay in memory
                        return "rounds", owner.id, len(owner.superseded), len(obj)
                    held[obj.storage_id] = obj
                    return "history", obj.storage_id, len(obj)
                if type(obj) in _HELD_AS_THEY_ARE:
                    held[id(obj)] = obj
                    return "itself", id(obj)
                return None

        Pickler(packed := io.BytesIO()).dump(item)
        return zlib.compress(packed.getvalue(), 1)

    def unpack(self, packed: bytes) -> Session:
        requests, held = self._requests, self._held

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, pid: _Name) -> object:
                match pid:
                    case "rounds", int(number), int(recounts), int(length):
                        request = requests[number]
                        return (*request.superseded, request.rounds)[recounts].until(length)
                    case "history", int(key), int(length):
                        return held[key].until(length)
                return held[int(pid[1])]

        session: Session = Unpickler(io.BytesIO(zlib.decompress(packed))).load()
        return session
