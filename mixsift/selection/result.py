"""The result of a search."""

from mixsift.report.document import Facts, Section, Table
from mixsift.report.text import Summary
from mixsift.selection.presentation import Presentation


class Selection(Presentation):
    """Candidates ranked best first, and what can be concluded from them."""

    def sections(self, rows: int = 10) -> list[Section]:
        """What `summary` shows."""
        facts: list[tuple[str, object]] = [
            ("Fullest model", self.problem.design.formula),
            ("Families", ", ".join(self.problem.families)),
            ("Candidates", self.scope),
            ("Ranked by", self.criterion.upper()),
            ("Method", self.method),
            ("Rows", f"{self.nobs:,} used, {self.n_dropped:,} dropped"),
        ]
        shown = self.table.head(rows).drop(columns="note").rename_axis("row")
        return [Section("Search", [Facts(facts)]), Section("Ranking", [Table(shown)]), *self.best.sections()]

    def summary(self, rows: int = 10) -> Summary:
        """The search, its best `rows` candidates, and the winner."""
        return Summary.of(self.sections(rows))
