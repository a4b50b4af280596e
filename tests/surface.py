"""Print all that users' programs may rely on, one thing to a line: python tests/surface.py > tests/surface.txt

`PUBLIC` is the one list of the public Python names. Their arguments, the commands, the settings and the keys of the
output are read from the package, and `surface.txt` pins them all.
"""

import dataclasses
import importlib
import inspect
import re
import runpy
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pydantic
import typer

import fedgeom
from fedgeom import extend

DOCS = Path(__file__).parents[1] / "docs"

METHOD_OR_ADD_ON = "name summary paper needs from_pixels check cautions"
STAGE = """
    name uploads length tolerates_absence start plan apply model handout findings reusable_as
    site_step fewest_rows view suspicions
"""
PUBLIC = {
    "fedgeom": {
        "DivergedError": "",
        "FedJointClassifier": """
            __init__ scaling penalties exchanges min_class_rows fit predict predict_proba
            classes_ p_wrong_ flagged_ suggested_ noise_rates_ trust_ n_features_in_
        """,
        "FedgeomError": "",
        "InputError": "",
        "Model": "classes export predict predict_proba predict_with_doubt",
        "Run": "__init__ folder summary model site_model audit audit_frame",
        "audit": "",
        "clean": "",
        "embed": "",
        "inspect": "",
        "evaluate": "",
        "fit": "",
        "list_methods": "",
        "list_presets": "",
        "load": "",
        "report": "",
        "run": "",
        "split": "",
    },
    "fedgeom.extend": {
        "AddOn": f"{METHOD_OR_ADD_ON} extend",
        "Architecture": "name",
        "Audit": "__init__ p_wrong flagged suggested calibrated no_class duplicate_of doubts",
        "Encoder": "name revision",
        "Exchange": "__init__ cohort message private round",
        "Findings": "__init__ details warnings",
        "Judge": f"{STAGE} brief audit",
        "Key": "__init__ child rng normal uniform",
        "Local": "__init__ weights rows carry",
        "Method": f"{METHOD_OR_ADD_ON} stages train_defaults pretrain scales_inputs",
        "Network": "width classes initial_weights features classify logits scan scores",
        "Outcome": "__init__ reply memory",
        "PixelSettings": "flip shift cutout pretrain temperature reuse device tuned mixed_precision compile",
        "Record": "",
        "Rounds": f"""
            {STAGE} __init__ task lasting views rewritten undecayed fixed_shapes keeps_on_device
            candidates broadcast private means update
            received memory begin optimizer batches trained parameters report keep share end
            loss row_losses probe correct project
        """,
        "Samples": "__len__ x y groups second_view synthetic real certain",
        "Stage": STAGE,
        "State": "",
        "Survey": f"{STAGE} __init__ task question",
        "Suspicion": "__init__ score flagged",
        "Task": """
            sites classes shape domains model train pixels encoder from_pixels network scaling
            rounds divide_rounds cohort_size
        """,
        "Tensors": "",
        "TrainSettings": """
            rounds fraction epochs batch_size optimizer learning_rate learning_rate_schedule learning_rate_floor
            momentum betas epsilon weight_decay
            weighting restart stack
        """,
        "Upload": "__init__ combine content ragged",
        "Visit": "__init__ samples message memory handouts key",
        "built_in": "",
        "cross_entropy": "",
        "masked_mean": "",
        "with_slots": "",
    },
    "fedgeom.testing": {"MethodTests": "method settings from_pixels least_accuracy"},
}
"""Each module's exports, and each class's members. `__init__` means that users may call the class themselves."""

BASES = (Exception, ValueError, ArithmeticError, tuple, pydantic.BaseModel, fedgeom.FedgeomError, extend.Stage)
"""Deriving from one of these is a promise too: that an error is caught, a tuple unpacked, or settings copied."""


def python_names(instances):
    """List what `PUBLIC` names. The instances show the attributes that only a constructor sets."""
    for module, exports in PUBLIC.items():
        for name, members in exports.items():
            export, label = getattr(importlib.import_module(module), name), f"{module}.{name}"
            yield label
            if inspect.isfunction(export):
                yield from arguments(label, export)
            elif inspect.isclass(export):
                yield from class_lines(label, export, members.split(), instances.get(name, export))


def class_lines(label, cls, members, instance):
    yield from (f"{label} derives from {base.__name__}" for base in BASES if base in cls.__mro__[1:])
    if dataclasses.is_dataclass(cls):
        yield f"{label} is a dataclass"
    if inspect.isabstract(cls) and cls.__name__ in ("AddOn", "Judge", "Method", "Rounds", "Stage", "Survey"):
        yield f"{label} needs only {', '.join(sorted(cls.__abstractmethods__))}"
    declared = {name for base in cls.__mro__ for name in inspect.get_annotations(base)}
    for member in members:
        if member == "__init__":
            yield from arguments(label, cls, optional=members)
        elif member in declared or member in dir(instance):
            yield f"{label}.{member}"
            if inspect.isfunction(function := getattr(cls, member, None)):
                yield from arguments(f"{label}.{member}", function)
        else:
            raise AttributeError(f"{label}.{member} is public, and must not disappear.")


def arguments(label, function, optional=None):
    """List each argument with its place and default. Of those with a default, `optional` may name the public ones."""
    for place, argument in enumerate(inspect.signature(function).parameters.values()):
        position = f"{place}: " * (argument.kind is not argument.KEYWORD_ONLY)
        required, plain = argument.default is argument.empty, isinstance(argument.default, str | int | float | None)
        default = "" if required else f"={argument.default!r}" if plain else "=..."
        public = optional is None or argument.name in optional
        if argument.name != "self" and (required or (public and not argument.name.startswith("_"))):
            yield f"{label}({position}{argument.name}{default})"


def command_line():
    """Return the command that `python -m fedgeom` would run, wherever it is defined."""
    with mock.patch.object(typer.Typer, "__call__", autospec=True) as call:
        runpy.run_module("fedgeom", run_name="__main__")
    return typer.main.get_command(call.call_args.args[0])


def flags(name, command):
    yield name
    for place, parameter in enumerate(command.params):
        yield f"{name} {parameter.opts[0] if parameter.param_type_name == 'option' else f'<{place}: {parameter.name}>'}"
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {word}", subcommand)


def keys():
    """List the keys of a study file. Their page is generated from the settings, and another test keeps it current."""
    for section in (DOCS / "settings.md").read_text(encoding="utf-8").split("\n## ")[1:]:
        title, *lines = section.splitlines()
        for line in lines:
            if found := re.match(r"(?:\| )?`(\w+)`", line):
                yield f"key {title}.{found[1]}"
                if choices := re.search(r"[Oo]ne of ((?:`[^`]+`,? ?)+)", line):
                    yield from (f"key {title}.{found[1]} = {choice}" for choice in re.findall(r"`(.+?)`", choices[1]))


def outputs(row, run):
    site = run.summary["sites"][0]
    records = {"results.csv": row, "summary.json": run.summary, "summary.json sites": site}
    records |= {f"summary.json {name}": run.summary[name] for name in ("test", "detection")}
    records |= {"audit.csv": run.audit(site["name"])[0], "methods --json": fedgeom.list_methods()[0]}
    return [f"{name}: {key}" for name, record in records.items() for key in record]


def clusters(rows):
    """Return embeddings of four classes that are easy to tell apart."""
    labels = np.arange(rows) % 4
    return {"embedding": 4 * np.eye(8)[labels] + np.random.default_rng(rows).normal(size=(rows, 8)), "label": labels}


class Question(extend.Survey):
    def site_step(self, visit):
        return extend.Outcome({})


def surface():
    data = {"train": clusters(300), "test": clusters(40)}
    study = {"data": data, "noise": {"kind": "symmetric"}, "split": {"sites": 2}, "report": {"pages": False}}
    with tempfile.TemporaryDirectory() as out:
        (row,) = fedgeom.run(study, out=out, progress=False)
        run, task = fedgeom.Run(Path(out, "runs", row["run"])), mock.MagicMock()
        instances = {"Run": run, "Rounds": extend.Rounds(task), "Survey": Question(task)}
        instances["FedJointClassifier"] = fedgeom.FedJointClassifier().fit(*data["train"].values())
        lines = [*python_names(instances)]
        lines += [*flags("fedgeom", command_line()), *keys(), *outputs(row, run)]
    lines += [f"method {method['name']}" for method in fedgeom.list_methods() if method["family"] != "installed"]
    lines += [f"preset {preset['name']}" for preset in fedgeom.list_presets()]
    return list(dict.fromkeys(lines))


if __name__ == "__main__":
    print(*surface(), sep="\n")
