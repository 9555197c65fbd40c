"""What drafts cost and save, as measured. It may follow the clock, as no result needs it."""

from dataclasses import dataclass

_LEARNING_RATE = 0.05
_STEPS_BETWEEN_PLAIN_ONES = 64
# A draft model may lose this share of the engine's time, and at first the time of so many tokens.
_ALLOWANCE, _CREDIT = 0.01, 3
FEW_ROWS = 16  # a draft model reads so many in about the time of one


class RowPrices:
    """For each size of batch: the time that a drafted row adds, as a share of a token's time."""

    def __init__(self, lowest: float) -> None:
        self._lowest = lowest
        self._plain_seconds: dict[int, float] = {}
        self._prices: dict[int, float] = {}
        self._plain_step_due_in: dict[int, int] = {}

    def of(self, batch: int) -> float:
        # Within these bounds, so that there are always steps of both kinds to learn from.
        return min(max(self._prices.get(batch, 0.1 * batch), self._lowest), 0.9)

    def token_seconds(self, batch: int) -> float:
        """Without drafts, or 0 if that is not known yet."""
        return self._plain_seconds.get(batch, 0) / batch

    def take_plain_turn(self, batch: int) -> bool:
        """Whether the next step should go without guesses, to show what they are saving."""
        if is_due := self._plain_step_due_in.get(batch, 0) <= 0:
            is_known = batch in self._plain_seconds
            self._plain_step_due_in[batch] = _STEPS_BETWEEN_PLAIN_ONES if is_known else 2
        self._plain_step_due_in[batch] -= 1
        return is_due

    def record(self, batch: int, drafted: int, seconds: float) -> None:
        """Of a step that had no prefill."""
        plain = self._plain_seconds.get(batch)
        if not drafted:
            self._plain_step_due_in[batch] = _STEPS_BETWEEN_PLAIN_ONES
        elif plain:
            price = min(max((seconds / plain - 1) * batch / drafted, -0.5), 1.5)
            known = self._prices.get(batch, self.of(batch))
            self._prices[batch] = known + _LEARNING_RATE * (price - known)
        if not drafted or seconds < (plain or 0):
            self._plain_seconds[batch] = 0.7 * (plain or seconds) + 0.3 * seconds


class StepTimes:
    """How long a step of the draft model takes: so much for any step, and so much for each row."""

    def __init__(self, token_seconds: float) -> None:
        """Until it is measured, it is taken to be a tenth of the size of the model."""
        self._step, self.row = token_seconds / 10, token_seconds / 100

    def of(self, rows: int) -> float:
        return self._step + rows * self.row

    def record(self, rows: int, seconds: float) -> float:
        """Returns the time that counts. One that is far off is more likely to be the machine's."""
        seconds = min(seconds, 3 * self.of(rows))
        if rows > FEW_ROWS:
            self.row += 0.5 * (max(seconds - self._step, seconds / 2) / rows - self.row)
        else:
            self._step += 0.2 * (max(seconds - rows * self.row, seconds / 4) - self._step)
        return seconds


@dataclass(slots=True)
class Yield:
    """What a sequence lately got from a step with a draft model, and the time that this took."""

    tokens: float
    time: float  # in tokens' times

    @property
    def speedup(self) -> float:
        return self.tokens / self.time

    def record(self, tokens: float, time: float) -> None:
        self.tokens += 0.1 * (tokens - self.tokens)
        self.time += 0.1 * (time - self.time)


class Account:
    """The seconds that a draft model may still risk: its savings, and a small allowance.

    It pays for reading prompts, and for trying again where guesses have not been worth their cost.
    """

    def __init__(self) -> None:
        self._balance = self._credit = 0.0

    def set_credit(self, token_seconds: float) -> None:
        self._credit = _CREDIT * token_seconds

    def spendable(self, is_paying: bool) -> float:
        """Mere tries leave the credit alone, so that it is there once other work arrives."""
        return self._balance + self._credit * is_paying

    def allow(self, engine_seconds: float) -> None:
        self._balance += _ALLOWANCE * engine_seconds

    def add(self, seconds: float) -> None:
        self._balance += seconds

    def cap(self, seconds: float) -> None:
        """So that one kind of work cannot lose for long on what another has saved."""
        self._balance = min(self._balance, seconds + self._credit)
