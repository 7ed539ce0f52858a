"""Runs cells on a provider that forgets: the runner and the snapshot travel with every call."""

import secrets
from collections import deque

from ..cells import Cell
from ..errors import Interrupted, ProviderError, ShortWindowError, TooLargeError
from ..jobs import Job
from ..payment.purse import Purse
from ..runner import envelope
from ..state.shipment import describe, ship
from . import bundle
from .base import RUNNER_BYTES, Executor, Flight, Load, explain_lost_call, too_large


class OneShot(Executor):
    has_bzip2 = False  # as the last reply said
    guessed_wrong = False  # about which of the runner's modules a cell needs

    def fresh(self, seconds: float | None = None) -> Executor:
        return OneShot(self.provider, keeps_state=False)

    def pack(self, cells: list[Cell], isolated: bool = False) -> Load:
        """An `isolated` cell may read the state, but has a folder of its own and changes nothing."""
        provider, marker = self.provider, secrets.token_hex(6)
        reach, orders = self.reach(cells)
        given = sum(len(blob) for cell in cells for blob in cell.inputs.values())
        room = provider.request_bytes - RUNNER_BYTES - given - sum(len(cell.text) for cell in cells)
        shipment = ship(self.snapshot, reach, set(), room, every_name=False)
        needs_state = self.keeps_state and not (isolated and not reach.variables and not shipment.blobs)
        first = orders[0]["seconds"]
        seconds = max(first, min(provider.shared_seconds(first), self.longest_run)) if cells[1:] else first
        request = {
            "marker": marker,
            "token": marker if isolated else self.token,
            "cells": orders,
            "state": {"names": shipment.names, "lost": shipment.lost} if needs_state else None,
            "save": not isolated,
            "described": [about.type for name in reach.variables if (about := self.snapshot.about.get(name))],
            "keep": False,
            # A value that could never be sent back is not worth fetching.
            "limits": self.limits(seconds, min(provider.reply_bytes - 10_000, provider.request_bytes - RUNNER_BYTES)),
            "inline_bytes": provider.inline_bytes or 10**9,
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
            is_roomy = len(load.cargo) < provider.request_bytes // 2 and not load.shipment.held_files
            if len(cells) == 1 or (is_roomy and not load.reach.is_dynamic) or self._is_complete(load):
                break
            cells = cells[: len(cells) // 2]
        if len(load.cargo) > provider.request_bytes:
            what = describe(self.snapshot, load.shipment, cells[0].inputs)
            limit = f"{provider.name} takes {provider.request_bytes:,} bytes a call"
            raise TooLargeError(too_large(load, what, limit, provider))
        return load

    def _is_complete(self, load: Load) -> bool:
        return len(load.cargo) <= self.provider.request_bytes and len(load.shipment.blobs) == len(self.snapshot.groups)

    def job(self, load: Load) -> Job:
        return self.provider.runner_job(load.cargo, load.seconds, load.has_state)

    def launch(self, cells: list[Cell], purse: Purse) -> None:
        self.leave_flight(purse)
        load = self.fit(cells)
        try:
            try:
                (done,) = self.submit([self.job(load)], purse)
            except ShortWindowError:  # now that the window is known, the default time limits fit it
                load = self.fit(cells)
                (done,) = self.submit([self.job(load)], purse)
            self.has_bzip2 = False
            flight, reply = Flight(deque(load.cells)), self.open_report(done, load.marker)
            reply.running, self.has_bzip2 = False, reply.bzip2
            self.snapshot.wanted.clear()
            self.accept(flight, reply)
        except (ProviderError, Interrupted) as error:
            explain_lost_call(error, load.cells, purse, "No change to your variables or files counts.")
            raise
        self.flight = flight
        self.guessed_wrong |= any(envelope.PACKAGE in loss.reason for loss in flight.losses.values())
        self.note_held_files(load, purse)
