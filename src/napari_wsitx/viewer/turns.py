"""Lets one model run at a time. Together they would only share the same cores more slowly."""

import threading
import time
from typing import Protocol

_TURN_SECONDS = 0.3


class Player(Protocol):
    def urgent(self) -> bool: ...

    def stopping(self) -> bool: ...


class Turns:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._holder: Player | None = None
        self._held_since = 0.0
        self._waiting: list[Player] = []

    def take(self, player: Player) -> None:
        """Return when it is the player's turn, or it should stop. A holder whose time is up goes to the back."""
        with self._changed:
            if self._holder is player and time.monotonic() - self._held_since < _TURN_SECONDS:
                return
            self._waiting.append(player)
            if self._holder in (player, None):
                self._pass_on()
            while self._holder is not player and not player.stopping():
                self._changed.wait(0.2)

    def leave(self, player: Player) -> None:
        with self._changed:
            if player in self._waiting:
                self._waiting.remove(player)
            if self._holder is player:
                self._pass_on()

    def _pass_on(self) -> None:
        self._holder = min(self._waiting, key=lambda player: not player.urgent(), default=None)
        if self._holder:
            self._waiting.remove(self._holder)
        self._held_since = time.monotonic()
        self._changed.notify_all()
