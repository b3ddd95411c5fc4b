"""Everything that is particular to one task or data set. A new task is one more record in `TASK_SPECS`.

These are plain values, and this file imports no library, so `ctgen --help` can read it.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class DataSet:
    folder: str  # its name inside CTGEN_DATA_DIR
    credit: str
    terms: str
    hub: str | None = None  # its id, if `datasets` can load it
    download: str | None = None  # otherwise, what to fetch and put in `folder`
    labels: tuple[str, ...] = ()  # in the order of the publisher's numbers
    titled: bool = False  # each text starts with its title, on a line of its own
    whole: bool = False  # data to text: every reference tells every slot of its record


@dataclass(frozen=True)
class Schedule:
    epochs: float
    learning_rate: float
    batch_tokens: int = 2048
    weight_decay: float = 0.1


@dataclass(frozen=True)
class Preset:
    """How large a task's models are, and how long they train."""

    lm: Schedule  # the LM and the oracle LM
    cc_lm: Schedule
    guide: Schedule
    context: int = 256  # tokens
    ngrams: bool = False  # the guide adds a table of token n-grams to its transformer
    pretrained_lm: str | None = None  # None: a small GPT-2 with its own tokenizer, from scratch
    pretrained_classifier: str | None = None  # None: a left-to-right guide and an n-gram oracle
    rows_per_split: int = 18_000  # taken from the hub
    reminder: bool = False  # CC-LMs also learn by `losses.reminder_loss`
    class_loss: Schedule | None = None  # goes on from the plain CC-LM. None: from the LM, by `cc_lm`


@dataclass(frozen=True)
class TaskSpec:
    """A task's data, its models, and the protocol of its experiments."""

    data: DataSet
    small: Preset  # chosen on validation texts
    prompt_tokens: int  # a prompt is this many first tokens of a text, or of its title if it has one
    new_tokens: int
    chosen: dict[str, float]  # for the small models, on validation prompts; docs/results.md says how
    same_cost: dict[str, int]  # what costs about as many evaluations as PPL-MCTS, on validation prompts
    search: dict[str, str] = field(default_factory=dict)  # the paper's own PPL-MCTS settings for this task
    targets: tuple[str, ...] = ("own",)  # in Table 1: each prompt's "own" label, or an "even" share of each
    paper_lm: str = "openai-community/gpt2"
    paper_classifier: str = "google-bert/bert-base-cased"
    paper_note: str | None = None  # where the paper preset differs from the paper


TASK_SPECS = {
    "emotion": TaskSpec(
        DataSet(
            folder="emotion",
            credit="Emotion (Saravia et al. 2018)",
            terms="education and research only",
            hub="dair-ai/emotion",
            labels=("sadness", "joy", "love", "anger", "fear", "surprise"),
        ),
        small=Preset(
            lm=Schedule(4, 2e-3, 1024),
            cc_lm=Schedule(2, 2e-3, 512),
            class_loss=Schedule(0.5, 1e-3, 256),
            guide=Schedule(3, 1e-3, 512),
            context=128,
            ngrams=True,
            reminder=True,
        ),
        prompt_tokens=4,
        new_tokens=23,
        chosen={"omega": 10, "omega_classloss": 10, "step_size": 0.1, "c_puct": 8},
        same_cost={"particles": 7, "proposals": 14, "iterations": 10},
        search={"rollout": "full", "rollout_policy": "sample-first"},
        targets=("own", "even"),
    ),
    "amazon": TaskSpec(
        DataSet(
            folder="amazon_polarity",
            credit="Amazon polarity (Zhang, Zhao and LeCun 2015)",
            terms="Apache 2.0, by its hub card",
            hub="fancyzhx/amazon_polarity",
            labels=("negative", "positive"),
            titled=True,
        ),
        small=Preset(
            lm=Schedule(1, 2e-3, 1024),
            cc_lm=Schedule(0.5, 1e-3, 512),
            class_loss=Schedule(0.25, 5e-4, 1024),
            guide=Schedule(1, 5e-4),
            ngrams=True,
            reminder=True,
        ),
        prompt_tokens=40,
        new_tokens=98,
        chosen={"omega": 30, "omega_classloss": 10, "step_size": 0.3, "c_puct": 3},
        same_cost={"particles": 9, "proposals": 18, "iterations": 24},
    ),
    "cls": TaskSpec(
        DataSet(
            folder="cls_fr",
            credit="CLS, French reviews (Prettenhofer and Stein 2010; Le et al. 2020)",
            terms="CC BY 4.0 by a third party's account; the FLUE card says unknown",
            download="unpack https://zenodo.org/record/3251672/files/cls-acl10-unprocessed.tar.gz",
            labels=("negative", "positive"),
        ),
        small=Preset(
            lm=Schedule(3, 2e-3, 1024),
            cc_lm=Schedule(1, 1e-3, 512),
            class_loss=Schedule(0.5, 5e-4, 1024),
            guide=Schedule(1, 5e-4),
            ngrams=True,
            reminder=True,
        ),
        prompt_tokens=6,
        new_tokens=137,
        chosen={"omega": 30, "omega_classloss": 30, "step_size": 0.3, "c_puct": 3},
        same_cost={"particles": 6, "proposals": 12, "iterations": 22},
        paper_lm="antoinelouis/belgpt2",
        paper_classifier="flaubert/flaubert_base_cased",
        paper_note="the paper has FlauBERT-large and this preset has FlauBERT-base; "
        "for the paper's, add --classifier flaubert/flaubert_large_cased",
    ),
}
PLANGEN_DATA = {
    "webnlg": DataSet(
        folder="webnlg",
        credit="WebNLG 2017 (Gardent et al. 2017)",
        terms="CC BY-NC-SA 4.0",
        download="copy train, dev and test from webnlg_challenge_2017 of "
        "https://gitlab.com/shimorina/webnlg-dataset",
        whole=True,
    ),
    "totto": DataSet(
        folder="totto",
        credit="ToTTo (Parikh et al. 2020)",
        terms="CC BY-SA 3.0",
        download="unpack https://storage.googleapis.com/totto-public/totto_data.zip",
    ),
}
TEXT_DATA = {
    **{name: spec.data for name, spec in TASK_SPECS.items()},
    "ag_news": DataSet(
        folder="ag_news",
        credit="AG News (Zhang, Zhao and LeCun 2015)",
        terms="non-commercial use",
        hub="fancyzhx/ag_news",
        labels=("world", "sports", "business", "sci/tech"),
    ),
}
