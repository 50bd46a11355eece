"""Snapshots of a replayed session, from which a seek sets out."""

import io
import pickle
import zlib
from typing import Any

from specview.sessions.model.history import History
from specview.sessions.model.request import RequestLedger
from specview.sessions.model.session import Session
from specview.sessions.model.settings import Drafting
from specview.sessions.model.spool import Spool, SpooledList
from specview.sessions.model.starts import RequestStarts

_Name = tuple[str | int, ...]  # its kind, and what finds it
# Forks share the first three, and a drafting may be nested too deeply to pickle.
_HELD_AS_THEY_ARE = (RequestLedger, Spool, RequestStarts, Drafting)


class Checkpoints(SpooledList[Session]):
    """Pickled snapshots of `whole`. Each read gives a new fork of it.

    What all forks share is not pickled. A snapshot holds only a name by which to find it again.
    """

    def __init__(self, whole: Session) -> None:
        super().__init__(whole.spool)
        self._requests = whole.requests
        self._held: dict[int, Any] = {}

    def pack(self, item: Session) -> bytes:
        owners = {id(request.rounds): request for request in item.requests.running.values()}
        raced = {id(request.race_drafts): request for request in owners.values()}
        held = self._held

        class SnapshotPickler(pickle.Pickler):
            def persistent_id(self, obj: object) -> _Name | None:
                if type(obj) is History:
                    # Rounds are found through their request, or every answer would stay in memory.
                    if owner := owners.get(id(obj)):
                        return "rounds", owner.id, len(owner.superseded), len(obj)
                    if owner := raced.get(id(obj)):
                        return "race drafts", owner.id, len(obj)
                    held[obj.storage_id] = obj
                    return "history", obj.storage_id, len(obj)
                if type(obj) in _HELD_AS_THEY_ARE:
                    held[id(obj)] = obj
                    return "itself", id(obj)
                return None

        packed = io.BytesIO()
        SnapshotPickler(packed).dump(item)
        return zlib.compress(packed.getvalue(), 1)

    def unpack(self, packed: bytes) -> Session:
        requests, held = self._requests, self._held

        class SnapshotUnpickler(pickle.Unpickler):
            def persistent_load(self, pid: _Name) -> object:
                match pid:
                    case "rounds", int(number), int(recounts), int(length):
                        request = requests[number]
                        # Each recount by the server replaces the rounds, and keeps the old ones.
                        versions = (*request.superseded, request.rounds)
                        return versions[recounts].until(length)
                    case "race drafts", int(number), int(length):
                        return requests[number].race_drafts.until(length)
                    case "history", int(key), int(length):
                        return held[key].until(length)
                return held[int(pid[1])]

        session: Session = SnapshotUnpickler(io.BytesIO(zlib.decompress(packed))).load()
        return session
