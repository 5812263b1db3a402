"""A table of settings becomes a block. The matrix file and the options of `run` both come through here."""

import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from forkwatch.model.errors import BadInput, unknown
from forkwatch.model.metrics import EVERYTHING, START_METHOD, START_METHODS, is_metric
from forkwatch.model.planning import Block, Scenario
from forkwatch.model.records import Known
from forkwatch.plan import values
from forkwatch.plan.scenarios import find_scenario
from forkwatch.plan.tomlfiles import as_text, as_texts


def _listed(value: object) -> tuple[str, ...]:
    """A list as it is; one text is split at its commas, as on the command line."""
    texts = as_texts(value) if isinstance(value, list) else tuple(part.strip() for part in as_text(value).split(","))
    if not texts:
        raise BadInput("the list is empty. Give at least one value.")
    return texts


def _distinct(texts: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(texts))


def _table(value: object) -> list[tuple[str, Any]]:
    """A table, or texts of the form NAME=VALUE."""
    if isinstance(value, dict):
        return list(value.items())
    for text in (texts := as_texts(value)):
        if "=" not in text:
            raise BadInput(f"{text!r} has no value. Write it as NAME=VALUE.")
    return [(name.strip(), rest) for name, _, rest in (text.partition("=") for text in texts)]


def _axes(value: object) -> dict[str, tuple[str, ...]]:
    axes: dict[str, tuple[str, ...]] = {}
    for name, items in _table(value):
        axes[name] = _distinct((*axes.get(values.parse_variable_name(name), ()), *_listed(items)))
    return axes


def _vary(value: object, base: Path) -> dict[str, tuple[str, ...]]:
    entries: list[tuple[str, Any]] = []
    for item in [value] if isinstance(value, dict) else as_texts(value):
        cut = next((at for at, c in enumerate(item) if c in "<>=!~"), 0) if isinstance(item, str) else 0
        if isinstance(item, str) and cut and (item[cut] != "=" or item[cut : cut + 2] == "=="):
            entries.append((item[:cut], item[cut:].removeprefix("==") if "*" not in item else item[cut:]))
        else:
            entries += _table(item)
    axes: dict[str, tuple[str, ...]] = {}
    for text, items in entries:
        if (name := values.package_name(text)) == "python":
            raise BadInput("Python is varied with `python`, as in --python 3.9,3.12.")
        texts = (items.strip(),) if isinstance(items, str) and values.is_range(items.strip()) else _listed(items)
        axes[name] = _distinct((*axes.get(name, ()), *(values.parse_version(text, base) for text in texts)))
    return axes


def _choice(what: str, text: str, valid: tuple[str, ...]) -> str:
    if text.strip().lower() not in valid:
        raise unknown(what, text, valid)
    return text.strip().lower()


def _switch(value: object) -> bool:
    return _choice("value", as_text(value), ("true", "false")) == "true"


def parse_metrics(value: object) -> tuple[str, ...]:
    metrics = _distinct(metric for text in as_texts(value) for metric in _listed(text))
    for metric in metrics:
        if not is_metric(metric):
            raise unknown("metric", metric, [*EVERYTHING[:2], "step:NAME", "fact:NAME"])
    return metrics


def _axis_name(text: str) -> str:
    if ":" in text:
        return text
    return START_METHOD if (name := values.package_name(text)) == "start-method" else name


def _known(value: object) -> tuple[Known, ...]:
    entries = []
    for entry in value if isinstance(value, list) else [value]:
        if not isinstance(entry, dict):
            raise BadInput('each entry is a table, as in { metric = "hang_rate", before = "1.6.5", after = "1.7.0" }.')
        for key in entry.keys() - set(Known.__struct_fields__):
            raise unknown("key", key, Known.__struct_fields__)
        texts: dict[str, Any] = {key: _switch(v) if key == "control" else as_text(v) for key, v in entry.items()}
        try:
            known = msgspec.convert(texts, Known)
        except msgspec.ValidationError as error:
            raise BadInput(f"{error}.") from None
        parse_metrics(known.metric)
        entries.append(msgspec.structs.replace(known, axis=known.axis and _axis_name(known.axis)))
    return tuple(entries)


def _readers(base: Path) -> dict[str, tuple[str, Callable[[Any], object]]]:
    """For each key: the block's field, and how to read it."""
    return {
        "args": ("args", as_texts),
        "python": ("python", lambda v: _distinct(values.parse_python(text, base) for text in _listed(v))),
        "with": ("requirements", lambda v: tuple(values.parse_requirement(text, base) for text in as_texts(v))),
        "vary": ("vary", lambda v: _vary(v, base)),
        "env": ("env", lambda v: {values.parse_variable_name(name): as_text(text) for name, text in _table(v)}),
        "vary-env": ("vary_env", _axes),
        "param": ("params", _axes),
        "start-method": (
            "start_methods",
            lambda v: _distinct(_choice("start method", text, START_METHODS) for text in _listed(v)),
        ),
        "as-of": ("as_of", values.parse_day),
        "lock": ("lock", lambda v: values.existing_path(as_text(v), base, "lock")),
        "pre": ("pre", _switch),
        "trials": ("trials", values.parse_count),
        "max-trials": ("max_trials", values.parse_count),
        "timeout": ("timeout", values.parse_duration),
        "network": ("network", lambda v: _choice("network", as_text(v), ("loopback", "host"))),
        "overlap": ("overlap", _switch),
        "shake": ("shake", _switch),
        "metric": ("metrics", parse_metrics),
        "margin": ("margin", values.parse_share),
        "compare": ("compare", lambda v: () if v in ([], "none") else tuple(map(_axis_name, _listed(v)))),
        "known": ("known", _known),
        "gate": ("gate", parse_metrics),
    }


KEYS = ("scenario", "command", *_readers(Path()))


def read_block(name: str, table: Mapping[str, Any], base: Path, key_prefix: str = "") -> Block:
    """Relative paths start at `base`. Errors name the key, with `key_prefix` in front."""
    settings = {key.lower().replace("_", "-"): value for key, value in table.items()}
    readers, fields = _readers(base), {}
    for key, value in settings.items():
        if key not in KEYS:
            raise unknown("key", key, KEYS)
        if key in readers:
            try:
                fields[readers[key][0]] = readers[key][1](value)
            except BadInput as error:
                raise BadInput(f"{key_prefix}{key}: {error}") from None
    if ("scenario" in settings) == ("command" in settings):
        raise BadInput("give either a scenario or a command. `forkwatch list` shows the built-in scenarios.")
    if "scenario" in settings:
        scenario = find_scenario(as_text(settings["scenario"]), base)
    else:
        scenario, fields["args"] = _command(settings["command"])
    block = Block(name=name, scenario=scenario, **fields)  # type: ignore[arg-type]
    _check_params(block)
    _check_axes(block)
    return block


def _command(value: object) -> tuple[Scenario, tuple[str, ...]]:
    try:
        words = as_texts(value) if isinstance(value, list) else tuple(shlex.split(as_text(value)))
    except ValueError as error:
        raise BadInput(f"command: {error}.") from None
    if not words or not words[0]:
        raise BadInput("the command is empty.")
    return Scenario(name=Path(words[0]).name), words


def _check_params(block: Block) -> None:
    """Only a script that declares its parameters can have them checked. An empty list allows any value."""
    declared = block.scenario.traits.params
    for name, chosen in block.params.items() if declared is not None else ():
        assert declared is not None
        if name not in declared:
            raise unknown(f"parameter of {block.scenario.name}", name, declared)
        for value in chosen:
            if declared[name] and value not in declared[name]:
                raise unknown(f"value for {name}", value, declared[name])


def _check_axes(block: Block) -> None:
    for name in block.env.keys() & block.vary_env.keys():
        raise BadInput(f"{name} is both set and varied. Keep one of the two.")
    axes = ["python", START_METHOD, *block.vary, *(f"param:{n}" for n in block.params)]
    axes += [f"env:{name}" for name in block.vary_env]
    for axis in [*(block.compare or ()), *(known.axis for known in block.known if known.axis)]:
        if axis not in axes:
            raise unknown("axis", axis, axes)
