from collections.abc import Mapping


def knob_options(knobs: Mapping[str, object]) -> list[str]:
    """The options of kvtune's command line that set these knobs, for a remedy to print."""
    return [
        word
        for name, value in knobs.items()
        for word in (f"--{name.replace('_', '-')}", str(value))
    ]
