"""Sentences and their classes, read from a table."""

from typing import ClassVar

import pandas as pd

from fedray.core.errors import InputError, suggest
from fedray.tasks.labels import encode_labels, in_training_spelling
from fedray.tasks.splits import split_rows
from fedray.tasks.table_reading import SAME_ROWS, TableData, as_text
from fedray.tasks.task import Examples, Task
from fedray.tasks.text.task import TextTask

# Only ASCII belongs to a link: Korean puts its particles right behind one.
LINK = r"(?i)(?:https?://|www\.)[!-~]+"


class Text(TableData):
    """Sentences and their classes, from a table.

    Links are cut out. Rows with no text or no label are dropped, and so are repeats, whatever
    their case; a sentence among the test rows never stays in training.
    """

    kind: str = "text"
    default_model: ClassVar[str] = "hf"
    text: str = "text"
    """The column with the sentences."""

    def load(self, owner_column: str | None) -> Task:
        raw = self.read([self.text, owner_column])
        table, given_test_rows = raw.table, raw.given_test_rows
        for key, name in ((("text",), self.text), ((), owner_column)):
            if name is not None and name not in table:
                raise InputError(
                    f"there is no column {name!r}. {suggest(name, table.columns)}", key
                )
        table = table.reset_index(drop=True)
        sentences, labels = _tidy(table[self.text]), _tidy(table[self.label])
        labels = in_training_spelling(labels, given_test_rows)
        sentences = _tidy(sentences.str.replace(LINK, " ", regex=True))
        is_test = pd.Series(table.index >= len(table) - given_test_rows)

        whole = (sentences != "") & (labels != "")
        test_first = sentences[whole].iloc[(~is_test[whole]).argsort(kind="stable")]
        kept = test_first.index[~test_first.str.casefold().duplicated()].sort_values()
        if len(kept) < 2 or (given_test_rows and not is_test[kept].any()):
            raise InputError("no rows are left once empty and repeated ones are dropped.")
        if is_test[kept].all():
            raise InputError(SAME_ROWS, ("test_path",))

        classes, codes = encode_labels(labels[kept])
        rows = split_rows(self, codes, int(is_test[kept].sum()))
        inputs = sentences[kept].to_numpy(dtype=object)
        owners = None if owner_column is None else _tidy(table[owner_column])[kept].to_numpy()
        dropped = {"empty": int((~whole).sum()), "repeated": int(whole.sum()) - len(kept)}
        return TextTask(
            splits={split: Examples(inputs[index], codes[index]) for split, index in rows.items()},
            classes=classes,
            input_shape=(),
            owners=None if owners is None else owners[rows["train"]],
            description={"dropped_rows": dropped, "left_out": raw.left_out},
        )


def _tidy(cells: pd.Series) -> pd.Series:
    return as_text(cells).str.split().str.join(" ")
