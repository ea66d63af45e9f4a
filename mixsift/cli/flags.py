"""The flags, in the groups that `--help` shows.

A flag's `dest` is the name of the Python argument, and a flag that is not given is not passed, so the defaults are
those of the Python calls.
"""

from argparse import BooleanOptionalAction
from typing import Any, NamedTuple

from mixsift.cli import values


class Flag(NamedTuple):
    name: str
    settings: dict[str, Any]

    @property
    def dest(self) -> str:
        return str(self.settings.get("dest", self.name[2:].replace("-", "_")))


class Group(NamedTuple):
    title: str
    flags: list[Flag]


def _value(name: str, metavar: str, help: str, **settings: Any) -> Flag:
    return Flag(name, {"metavar": metavar, "help": help, **settings})


def _repeated(name: str, metavar: str, help: str, **settings: Any) -> Flag:
    return _value(name, metavar, help, **{"action": "append", **settings})


def _list(name: str, metavar: str, help: str, **settings: Any) -> Flag:
    return _value(name, metavar, help, **{"action": "extend", "type": values.items, **settings})


def _switch(name: str, help: str, **settings: Any) -> Flag:
    return Flag(name, {"action": "store_true", "help": help, **settings})


def _either(name: str, help: str) -> Flag:
    return _switch(name, help, action=BooleanOptionalAction)


_WEIGHTS = _value("--weights", "COLUMN", "precisions, binomial trials or frequencies, according to the family")
_SEED = _value("--seed", "N", "the seed of pymc, of cv and of --stability (default: 0)", type=int)
_FAMILIES = "such as gaussian, gamma, beta, binomial, 'binomial(probit)', ordinal, multinomial, poisson or negbin"
_RESPONSE = [
    _WEIGHTS,
    _value("--event", "LEVEL", "the event of a two-valued response (default: 1, TRUE or the second level)"),
    _switch("--correlated-logits", "let a multinomial model's logits share one block of random effects"),
]

FAMILY = Group("model", [_value("--family", "NAME", f"{_FAMILIES} (default: from the response)"), *_RESPONSE])
MODEL = Group("model", [*FAMILY.flags, _either("--reml", "whether a gaussian model uses REML (default: it does)")])
MODELS = Group(
    "models",
    [
        _list("--family", "A,B", f"{_FAMILIES}; 'binomial(*)', 'ordinal(*)', count and continuous try several"),
        *_RESPONSE,
        _switch("--reml", "rank gaussian models by REML, which needs every fixed term kept"),
    ],
)
SPACE = Group(
    "candidates",
    [
        _list("--keep", "TERMS", "terms that every candidate has"),
        _value("--max-terms", "N", "the most fixed terms in a candidate", type=int),
        _repeated("--exclusive", "TERMS", "terms of which a candidate has at most one", type=values.items),
        _repeated("--together", "TERMS", "terms of which a candidate has all or none", type=values.items),
        _value("--correlations", "HOW", "'both' tries each random term correlated and uncorrelated"),
        _value("--intercepts", "HOW", "'both' tries each random slope with its intercept and without"),
        _either("--marginality", "whether interactions and slopes need their lower-order terms (default: they do)"),
    ],
)
SEARCH = Group(
    "search",
    [
        _value("--criterion", "NAME", "aic (default), aicc, bic, hqic or cv; with PyMC, loo (default) or waic"),
        _value("--folds", "K", "the folds of --criterion cv (default: 10)", type=int),
        _value("--top", "K", "find only the best K candidates, by pruning", type=values.count),
        _value("--selection", "HOW", "whether the winner's tests allow for the search: adjust (default) or ignore"),
        _value("--time-limit", "SECONDS", "stop then, and show what has been found as unproven", type=values.number),
        _value("--n-jobs", "N", "threads (default: one for each core)", type=int),
        _value("--scheduler", "ADDRESS", "fit on the Dask cluster with this scheduler", dest="executor"),
        _value("--checkpoint", "FILE", "record scores here as they come, and resume from them"),
        _either("--progress", "whether a progress bar shows on standard error (default: in a terminal)"),
    ],
)
CONCLUSIONS = Group(
    "conclusions",
    [
        _value("--rows", "N", "how many candidates the text shows (default: 10)", type=values.count),
        _switch("--importance", "add the weight behind each term and family"),
        _switch("--average", "add the model-averaged coefficients"),
        _value("--average-family", "NAME", "the family to average within (default: the winner's)"),
        _value("--stability", "N", "repeat the search on N cluster-bootstrap samples", type=values.count),
        _value("--cluster", "COLUMN", "what --stability resamples (default: the outermost groups)"),
        _value("--level", "SHARE", "the coverage of their intervals (default: 0.95)", type=values.number),
        _value("--confidence-set", "LEVEL", "show only the best models, to this weight", type=values.number),
        _value("--significant", "ALPHA", "show only models whose terms all have p below this", type=values.number),
    ],
)
CHECKS = Group(
    "checks",
    [
        _switch("--check", "add every check of the model, or of the best one"),
        _value("--check-time", "COLUMN", "what orders the rows, to check for autocorrelation too"),
        _value("--check-group", "COLUMN", "which rows form one series in time (default: the model's groups)"),
    ],
)
BACKEND = Group(
    "backend",
    [
        _value("--backend", "NAME", "auto (default), laplace, quadrature, propagation, pymc or statsmodels"),
        _value("--points", "N", "quadrature: points in each dimension", type=values.count),
        _value("--draws", "N", "pymc: draws in each chain", type=values.count),
        _value("--tune", "N", "pymc: tuning steps in each chain", type=values.count),
        _value("--chains", "N", "pymc: chains", type=values.count),
        _value("--engine", "NAME", "pymc: auto (default), or pymc to sample the PyMC model itself"),
        _value("--refits", "N", "pymc: the most refits where LOO is unreliable (default 20)", type=int),
        _SEED,
        _repeated(
            "--prior",
            "TERM=PRIOR",
            "pymc: a term's prior, as in 'age=normal(0, 1)'",
            type=values.named_text,
            dest="priors",
        ),
    ],
)
CURVES = Group(
    "curves",
    [
        _list("--curve", "A,B", "one curve to fit; or several, or a class, to rank (default: all)", dest="curves"),
        _value("--criterion", "NAME", "aicc (default), aic, bic or hqic"),
        _value("--loss", "NAME", "ls for least squares (default), or lad for least absolute deviations"),
        _value("--weights", "COLUMN", "each row's precision"),
        _list("--start", "NAME=X,...", "starting values, which are never needed", type=values.named_numbers),
        _list("--bounds", "NAME=LOW:HIGH,...", "bounds; either end may be left out", type=values.named_ranges),
        _list("--by", "COLUMNS", "one fit for each group"),
        _repeated("--derived", "NAME=EXPRESSION", "add a quantity, as in 'half=log(2)/k'", type=values.named_text),
    ],
)
MIXED_CURVES = Group(
    "mixed curves",
    [
        _value("--random", "TERM", "the parameters that vary by group, as in '(a + log(k) | subject)'"),
        _repeated(
            "--covariate",
            "PARAMETER=TERMS",
            "a parameter's linear model, as in 'a=sex + age'",
            type=values.named_terms,
            dest="covariates",
        ),
        _list("--error", "A,B", "constant (default), proportional, power or combined; several, or all, are ranked"),
        _switch("--select", "rank every subset of --random and --covariate, even for one curve"),
        _switch("--average", "add a ranking's model-averaged coefficients"),
        _value("--backend", "NAME", "auto (default), laplace or quadrature"),
        _value("--points", "N", "quadrature: points in each dimension", type=values.count),
        *(flag for flag in SEARCH.flags if flag.dest in ("n_jobs", "executor", "progress")),
    ],
)
COLUMNS = Group(
    "columns",
    [
        _list("--factor", "COLUMNS", "columns that hold labels, whatever they look like", dest="factors"),
        _repeated("--levels", "COLUMN=A,B,...", "a factor's levels, the reference first", type=values.named_items),
        _repeated(
            "--ordered",
            "COLUMN[=A,B,...]",
            "an ordered factor, lowest level first",
            type=values.name_with_optional_items,
        ),
        _repeated(
            "--reference",
            "[COLUMN=]LEVEL",
            "a factor's reference level; without COLUMN, a nominal response's",
            type=values.value_with_optional_name,
        ),
        _repeated(
            "--missing", "[COLUMN=]A,B,...", "more values that mean missing", type=values.items_with_optional_name
        ),
    ],
)
FILE = Group(
    "reading the file (each is found from the file unless given)",
    [
        _value("--encoding", "NAME", "such as utf-8, cp1252 or gb18030"),
        _value("--delimiter", "CHARACTER", "the character between values, or tab or space"),
        _value("--decimal", "MARK", "the decimal mark: . or ,"),
        _value("--header", "LINE", "the line of the column names, from 1", type=values.count),
        _value("--sheet", "NAME", "an Excel sheet's name or number, or a data frame in an RData file"),
        _value("--catalog", "FILE", "a SAS format catalog"),
        _either("--keep-na", "whether NA is a label in columns of labels"),
    ],
)
FORMAT = Group(
    "output",
    [Flag("--format", {"choices": ["text", "json", "csv"], "help": "what standard output gets (default: text)"})],
)
_LABELS = _repeated(
    "--label", "NAME=TEXT", "a variable's or a row's label in the table", type=values.name_and_label, dest="labels"
)
_DF = _value("--df", "RULE", "the tests' degrees of freedom, such as kenward-roger, robust or normal (default: auto)")
TABLE = Group(
    "table",
    [
        _list("--names", "A,B", "a heading for each model"),
        _LABELS,
        _value("--title", "TEXT", "the table's title"),
        _value("--top", "K", "how many of a ranking's best models to take (default: 3)", type=values.count),
        _either("--ratios", "whether coefficients are exponentiated (default: under a log or logit link)"),
        _list("--show", "A,B", "any of interval, se, p and stars (default: interval,p)"),
        _either("--stacked", "whether those go below the estimate (default: for more than two models)"),
        _switch("--variances", "give variances, and not SDs"),
        _value("--digits", "N", "decimals (default: 2)", type=int),
        _value("--level", "SHARE", "the intervals' coverage (default: 0.95)", type=values.number),
        _DF,
    ],
)
TABLE_OUTPUT = Group(
    "output", [*FORMAT.flags, _value("--export", "FILE", "write a .docx, .tex, .md, .html, .xlsx or .csv file")]
)
EFFECTS = Group(
    "tests, means and contrasts (of the best model, in a ranking)",
    [
        _DF,
        _repeated("--means", "COLUMNS", "add the marginal means of these predictors", type=values.items),
        _repeated("--contrast", "COLUMN", "add the differences between this predictor's means"),
        _switch("--marginal-effects", "add each predictor's average marginal effect"),
        _list("--by", "COLUMNS", "give those within each level of these predictors"),
        _repeated(
            "--at", "COLUMN=A,B,...", "the values of a predictor for means and contrasts", type=values.named_items
        ),
        _repeated(
            "--control", "[COLUMN=]LEVEL", "compare each level with this one", type=values.value_with_optional_name
        ),
        _list("--across", "COLUMNS", "compare the differences between the levels of these predictors"),
        _value("--adjust", "NAME", "none (default), holm, bonferroni, tukey or dunnett"),
        _value("--scale", "NAME", "response (default for means) or link (default for contrasts)"),
        _value("--part", "NAME", "give them for zi, hurdle, disp or mean alone"),
        _switch("--proportional", "weight other factors' levels by how often they occur, and not equally"),
        _switch("--average-responses", "average means or probabilities, and not the linear predictor"),
    ],
)
OUTPUT = Group(
    "output",
    [
        *FORMAT.flags,
        _value("--table", "NAME", "the one table for --format csv or --export (default: the main one)"),
        _value("--report", "FILE", "write a self-contained HTML report"),
        _value("--title", "TEXT", "the report's title"),
        _value("--export", "FILE", "write the tables to an .xlsx, .docx, .tex, .md or .html file, or one to .csv"),
        _value("--model-table", "FILE", "write the model, steps or best models side by side, as 'mixsift table' does"),
        _LABELS,
        _repeated(
            "--plot", "[KIND=]FILE", "write a plot to a .png, .pdf or .svg file", type=values.value_with_optional_name
        ),
        _value("--save", "FILE", "save the result, for 'mixsift show' and mixsift.load"),
    ],
)
LADDER = Group(
    "ladder", [_value("--alpha", "LEVEL", "the level of each step's test (default: 0.05)", type=values.number)]
)
RESAMPLING = Group("resampling", [_SEED])
COUNT = _switch("--count", "print only how many there are")
RANKING_BY_PYMC = Group(
    "ranking by pymc",
    [
        _value("--screen", "K", "sample only the best K candidates by AIC", type=values.count),
        _value("--leave-out", "UNIT", "what LOO or cv leaves out: row, a grouping factor, or auto (default)"),
    ],
)
