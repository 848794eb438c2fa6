import pytest

LIBRARY = "/env/lib/python3.12/site-packages"


@pytest.fixture
def raised():
    """Writes the traceback of an uncaught exception. `inside` is the library frame that raised."""

    def raised(message, inside=None, prefix=""):
        lines = [
            "Traceback (most recent call last):",
            '  File "/proj/train.py", line 90, in <module>',
            "    main()",
            '  File "/proj/train.py", line 41, in main',
            "    step(batch)",
        ]
        if inside:
            file, function = inside.split(":")
            lines += [f'  File "{LIBRARY}/{file}", line 7, in {function}', "    return call()"]
        return "".join(f"{prefix}{line}\n" for line in [*lines, *message.splitlines()])

    return raised


@pytest.fixture
def steps():
    """Writes a line for each of a range of training steps."""

    def steps(first, last, loss="0.52"):
        return "".join(f"step {step} loss {loss} lr 3e-4\n" for step in range(first, last + 1))

    return steps
