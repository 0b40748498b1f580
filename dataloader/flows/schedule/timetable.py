"""When something is due. Times come and go in UTC, where no hour is skipped or repeated."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from dataloader.errors import ConfigError

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    **dict.fromkeys(("@daily", "@midnight"), "0 0 * * *"),
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    **dict.fromkeys(("@yearly", "@annually"), "0 0 1 1 *"),
}


class Cron:
    def __init__(self, expression: str, zone: ZoneInfo) -> None:
        self._expression = _SHORTHANDS.get(expression.strip().lower(), expression)
        self._zone = zone
        try:
            # Programs disagree on whether a sixth field is the second or the year.
            if len(self._expression.split()) != 5:
                raise CronSimError("It needs five fields")
            self.first(datetime.now(UTC))
        except (CronSimError, StopIteration) as error:
            cause = str(error) or "It is never due"
            raise ConfigError(
                f"'{expression}' is not a usable cron expression. {cause}. "
                "Write minute, hour, day, month and weekday, as in '30 2 * * mon-fri'."
            ) from None

    def __str__(self) -> str:
        return self._expression

    def first(self, now: datetime) -> datetime:
        return self.following(now)

    def served(self, due: datetime, now: datetime) -> datetime:
        """The time to count on from, when the run that was `due` starts `now`."""
        return now

    def following(self, served: datetime) -> datetime:
        times = CronSim(self._expression, served.astimezone(self._zone))
        # Within a repeated hour, the library starts with times of its first pass.
        while (time := next(times).astimezone(UTC)) <= served:
            pass
        return time


@dataclass(frozen=True)
class Interval:
    length: timedelta
    spelling: str

    def __str__(self) -> str:
        return f"every {self.spelling}"

    def first(self, now: datetime) -> datetime:
        return now

    def served(self, due: datetime, now: datetime) -> datetime:
        # A start that is a little late does not shift the later ones.
        return due if now - due < self.length / 10 else now

    def following(self, served: datetime) -> datetime:
        return served + self.length
