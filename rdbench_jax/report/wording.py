"""A comparison's labels and caption for readers who don't know the config's names."""

import collections
from collections.abc import Iterator, Sequence

from rdbench_jax.evaluation.stress_scores import show_c
from rdbench_jax.report import names
from rdbench_jax.report.comparison import Comparison, Line
from rdbench_jax.report.figures import title
from rdbench_jax.report.tuning import describe_budget
from rdbench_jax.runs.pooling import DATA_DIGESTS, Row, describe_settings

_TASK = ("data.target", "data.attribute")


def _model(row: Row) -> str:
    return f"{names.model(row.config.model)}, {names.scale(row.config.scale)}"


def _data(row: Row, in_words: bool) -> str:
    text = f"{names.data(row.config.data)}, {names.bias(row.config.bias, in_words)}"
    return f"{text}, guessed groups" if row.has_guessed_groups else text


class Wording:
    """`in_words` spells out RDBench's abbreviations of the biases."""

    def __init__(self, comparison: Comparison, in_words: bool = False) -> None:
        self._comparison, self._in_words, rows = comparison, in_words, comparison.rows
        self._usual_rule = collections.Counter(row.selection for row in rows).most_common(1)[0][0]
        self._shows_seeds = len({len(row.seeds) for row in rows}) > 1 and not comparison.pivot
        self._data_varies = len({_data(row, in_words) for row in rows}) > 1
        self._model_varies = len(set(map(_model, rows))) > 1

    def _twins(self, row: Row) -> list[Row]:
        """The other rows of its method and benchmark."""
        rows = (other for other in self._comparison.rows if other is not row)
        return [
            o for o in rows if (o.benchmark, o.config.method) == (row.benchmark, row.config.method)
        ]

    def _settings(self, row: Row) -> dict[str, str]:
        # What a search chose is a result, and no part of the method's name.
        left_out = set() if self._twins(row) else set(row.chosen)
        if not self._comparison.pivot:  # Otherwise, `place` can't tell them.
            left_out |= {name for name in row.settings if name.startswith("data.")}
        return {name: value for name, value in row.settings.items() if name not in left_out}

    def _usual_settings(self) -> dict[str, str]:
        """The values of the rows that don't name a setting which others do."""
        rows, usual = self._comparison.rows, dict[str, str]()
        for name in dict.fromkeys(name for row in rows for name in self._settings(row)):
            unsaid = {r.fields[name] for r in rows if name in r.fields and name not in r.settings}
            usual |= {name: unsaid.pop()} if len(unsaid) == 1 else {}
        return usual

    def short_name(self, row: Row) -> str:
        is_plain = not self._twins(row) and "train.sampler" not in row.settings
        return names.method(row.config.method) if is_plain else self.name(row)

    def terse_name(self, row: Row) -> str:
        """As a config has it, with the settings that tell it from the method's other rows."""
        settings = self._settings(row) if self._twins(row) else {}
        return f"{row.config.method} {describe_settings(settings)}".strip()

    def name(self, row: Row) -> str:
        """The method, with what else sets the row apart on its data and model."""
        twins, details = self._twins(row), [names.settings(self._settings(row))]
        if row.selection != self._usual_rule:
            details.append(f"weights of {names.rule(row.selection)}")
        if row.config.sweep.rule and any(
            o.config.sweep.rule != row.config.sweep.rule for o in twins
        ):
            details.append(f"tuned for {names.rule(row.config.sweep.rule)}")
        if len(self._comparison.values_of_c()) > 1 and row.inverse_l2 is not None:
            details.append(f"C = {show_c(row.inverse_l2)}")
        said = ", ".join(filter(None, details))
        return names.method(row.config.method) + f" ({said})" * bool(said)

    def label_headers(self) -> list[str]:
        return ["Method", *["Seeds"] * self._shows_seeds]

    def label(self, line: Line) -> list[str]:
        return [self.name(line.rows[0]), *[str(len(line.rows[0].seeds))] * self._shows_seeds]

    def titles(self) -> list[str]:
        if self._comparison.pivot:
            return [_data(row, self._in_words) for row in self._comparison.pivot_columns()]
        return list(map(title, self._comparison.figures))

    def sections(self, lines: Sequence[Line]) -> Iterator[tuple[str, str, list[Line]]]:
        """The lines by their `place`, and then by which group labels their methods read."""
        by_place = collections.defaultdict(list)
        for line in lines:
            row = line.rows[0]
            if self._comparison.pivot:
                by_place[_model(row) * self._model_varies].append(line)
            else:
                by_place[self.place(row, names.settings(self.variant(row)))].append(line)
        for place, alike in by_place.items():
            for group in names.LABEL_GROUPS:
                if found := [
                    line
                    for line in alike
                    if names.label_group(line.rows[0].group_labels_used) == group
                ]:
                    yield place, group, found

    def variant(self, row: Row) -> dict[str, str]:
        """What tells the row's data from other data of the same name and bias.

        The columns that make its task are named even if only another bias has other ones.
        """
        rows = [r for r in self._comparison.rows if r.config.data.name == row.config.data.name]
        alike = [
            other
            for other in self._comparison.rows
            if other.benchmark[:-1] == row.benchmark[:-1]
            and _data(other, False) == _data(row, False)
        ]
        differing = {
            name: value
            for name, value in row.data_fields.items()
            if any(r.data_fields.get(name) != value for r in (rows if name in _TASK else alike))
        }
        return {k: v for k, v in differing.items() if k not in DATA_DIGESTS} or differing

    def place(self, row: Row, variant: str = "") -> str:
        """The row's data and model, as far as the rows differ in them."""
        data = [_data(row, self._in_words)] * bool(self._data_varies or variant)
        parts = [", ".join(filter(None, [*data, variant])), _model(row) * self._model_varies]
        return "; ".join(filter(None, parts))

    def caption(self) -> str:
        comparison, rows = self._comparison, self._comparison.rows
        fixed = [_data(rows[0], self._in_words)] * (not self._data_varies)
        fixed += [_model(rows[0])] * (not self._model_varies)
        counts = {len(row.seeds) for row in rows}
        over = f"{min(counts)} seeds" if len(counts) == 1 else "seeds"
        spread = "from one run each" if counts == {1} else f"mean ± standard deviation over {over}"
        sentences = ["; ".join(fixed), f"{comparison.units()}, {spread}"]
        unless = (
            "Unless stated, each" if any(r.selection != self._usual_rule for r in rows) else "Each"
        )
        sentences.append(f"{unless} run has the weights of {names.rule(self._usual_rule)}")
        if usual := self._usual_settings():
            sentences.append(f"Unless stated: {names.settings(usual)}")
        if len(values := comparison.values_of_c()) == 1:
            sentences.append(f"Fresh heads are fitted at C = {show_c(values.pop())}")
        sentences.append(describe_budget(rows, self.short_name, in_words=True))
        return " ".join(f"{sentence}." for sentence in sentences if sentence)
