"""Reading measured latencies."""

from pathlib import Path

from fedray.core.errors import InputError


def read_trace(path: str) -> list[float]:
    try:
        lines = Path(path).read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"can't read {path} as UTF-8 text: {error}", ("path",)) from error
    seconds = []
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            seconds.append(float(line))
            if not 0 <= seconds[-1] <= 1e12:
                raise ValueError
        except ValueError:
            message = f"{path}, line {number}: {line[:40]!r} is no number of seconds, such as 2.5."
            raise InputError(message, ("path",)) from None
    if not seconds:
        raise InputError(f"{path} holds no latencies.", ("path",))
    return seconds
