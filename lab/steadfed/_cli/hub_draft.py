"""`steadfed hub draft`: `init`, from what the sites describe."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from steadfed._cli.options import Epsilon, PretrainedName
from steadfed._cli.tables import TaskName
from steadfed_core.errors import InputError, listing


def draft(
    hub: Annotated[Path, typer.Argument(metavar="HUB", help="The folder of a running `steadfed hub serve`.")],
    target: Annotated[str, typer.Option(help="The column to predict.")],
    out: Annotated[Path, typer.Option(help="The study's file to write.")],
    task: Annotated[TaskName | None, typer.Option(help="By default the sites guess it from the target.")] = None,
    classes: Annotated[
        str | None, typer.Option(metavar="YAML", help="To list or merge labels, such as '{well: [0], ill: [1, 2]}'.")
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, typer.Option(help="How to read 01/02/03, where no date settles it.")
    ] = None,
    epsilon: Epsilon = None,
    backbone: PretrainedName = None,
    without: Annotated[list[str] | None, typer.Option(metavar="SITE", help="A site to ignore. Repeatable.")] = None,
    wait: Annotated[float, typer.Option(min=0, metavar="SECONDS", help="For the sites' descriptions.")] = 120.0,
) -> None:
    """Write a study's file from the sites' descriptions of their tables. No row leaves a site."""
    from steadfed._cli.display import notes
    from steadfed._drafting.description import Question
    from steadfed._drafting.merge import merge
    from steadfed._use.outputs import check_output
    from steadfed_runtime import storage
    from steadfed_runtime.documents import Document, parse_yaml
    from steadfed_server.hub.questions import ask_sites

    if out.exists():
        raise InputError(f"{out} already exists, and is never overwritten. Choose another name, or delete it.")
    check_output(out)
    if classes and task is TaskName.regression:
        raise InputError("--classes is for classification, but --task is regression. Leave out one of them.")
    asked = {"target": target, "task": task and task.value, "classes": classes and parse_yaml(classes, "--classes")}
    question = Document("the command line", asked | {"epsilon": epsilon}).validate(Question)
    answers = ask_sites(hub, question.model_dump_json(exclude_defaults=True).encode(), wait)
    if unknown := sorted(set(without or ()) - set(answers)):
        raise InputError(f"--without {unknown[0]}: the hub has no such site. It has {listing(answers, 30)}.")
    with notes():
        kept = {site: answer for site, answer in answers.items() if site not in (without or ())}
        text, schema = merge(kept, question, date_order, backbone, out)
    storage.write_file(out, text)
    print(
        f"Wrote {out}: {len(schema.columns or ())} columns, {schema.task}.\n"
        f"Check its columns, then: steadfed hub submit {hub} {out} --name STUDY"
    )
