"""`ctgen describe`"""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from ctgen.cli.flags import DeviceFlag, argument, flag
from ctgen.errors import CtgenError, check_choice
from ctgen.files import limits

AT_ONCE = 64  # records, so that a long file prints as it goes


def describe(
    file: Annotated[Path, argument("FILE", "A JSON object, triples, a table, WebNLG or ToTTo.")],
    plan: Annotated[
        str | None, flag("KEY,KEY,...: the facts to tell, in order. [default: predicted]")
    ] = None,
    method: Annotated[str, flag("greedy, or to repair a text: rerank, ppl-mcts, split or all.")] = "greedy",
    beams: Annotated[int, flag("More than 1 writes by beam search. Try 4.")] = 1,
    model: Annotated[Path | None, flag("A folder from `ctgen train webnlg` or `totto`.")] = None,
    device: DeviceFlag = None,
    as_json: Annotated[bool, flag("Print one JSON object a record.", "--json")] = False,
) -> None:
    """Turn each record of a file into text: predict a plan, then write."""
    from ctgen.plangen.reading import read_records

    check_choice("method", method, ("greedy", "rerank", "ppl-mcts", "split", "all"))
    limits.check_beams(beams)
    records, plans = read_records(file, megabytes=limits.MEGABYTES), []
    for number, record in enumerate(records, 1):
        try:
            record.check_size()
            plans.append(None if plan is None else record.plan_of(plan))
        except CtgenError as error:
            raise CtgenError(f"record {number}: {error}" if len(records) > 1 else str(error)) from None

    from ctgen.plangen.pipeline import PlanGen

    models = PlanGen(model, beams=beams, device=device)
    models.check(records, plans)
    for start in range(0, len(records), AT_ONCE):
        part = slice(start, start + AT_ONCE)
        found = models.describe_all(records[part], plans[part], None if method == "greedy" else method)
        for number, each in enumerate(found, start + 1):
            if as_json:
                print(json.dumps(asdict(each)), flush=True)
                continue
            if number > 1:
                print()
            print(f"plan: {', '.join(each.plan)}\ntext: {each.text}", flush=True)
            if not each.follows_plan:
                remedy = "; try --method all" if method == "greedy" else ""
                print(f"note: this text may leave the plan or miss a value{remedy}", file=sys.stderr)
