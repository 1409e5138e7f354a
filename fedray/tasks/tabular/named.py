"""Tables that are known by name."""

from dataclasses import replace
from importlib.metadata import distribution
from typing import ClassVar

import numpy as np
import pandas as pd

from fedray.core.errors import UNREADABLE, InputError
from fedray.tasks.arrays import task_from_arrays
from fedray.tasks.sources import Source
from fedray.tasks.tabular.data import Encoding, Tabular, TypedTable
from fedray.tasks.task import Data, Task

UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"


class Digits(Data):
    """1,797 handwritten digits of 8 x 8 pixels. They come with scikit-learn: no download."""

    kind: str = "digits"

    def load(self, owner_column: str | None) -> Task:
        # By its file, as importing scikit-learn takes a second.
        file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
        table = np.loadtxt(str(file), delimiter=",", dtype=np.int64)
        task = task_from_arrays(self, table[:, :-1] / 16, table[:, -1])
        return replace(task, image_shape=(1, 8, 8))


class UciIncome(Tabular):
    """A training and a test file with no header, whose last field is the income class."""

    source: ClassVar[Source]
    columns: ClassVar[str]
    """Their names in order; `#` marks the numbers."""
    ignore: ClassVar[list[str]] = []

    def typed(self, owner_column: str | None, init_encoding: Encoding | None) -> TypedTable:
        types = {
            name.lstrip("#"): "float64" if name.startswith("#") else "str"
            for name in [*self.columns.split(), "income"]
        }
        parts = []
        for path in self.source.files():
            try:
                part = pd.read_csv(
                    path,
                    header=None,
                    dtype=dict(enumerate(types.values())),
                    skipinitialspace=True,
                    comment="|",
                    na_filter=False,
                ).set_axis(list(types), axis=1)
                part["income"] = part["income"].str.strip().str.removesuffix(".")
                if part["income"].nunique(dropna=False) != 2:
                    raise ValueError("it does not have two income classes")
            except (*UNREADABLE, ValueError) as error:
                raise InputError(f"{path} is not the file that UCI publishes: {error}") from error
            parts.append(part)
        table = pd.concat(parts, ignore_index=True)
        self.check_names(table.columns, owner_column)
        left_out = dict.fromkeys(self.ignore, "it is a sampling weight")
        left_out |= self.client_column(owner_column, "income")
        return TypedTable(
            inputs=table.drop(columns=["income", *left_out]).sort_index(axis=1),
            labels=table["income"],
            given_test_rows=len(parts[1]),
            owners=None if owner_column is None else table[owner_column],
            left_out=left_out,
        )


class Adult(UciIncome):
    """UCI Adult (Becker and Kohavi): income above $50,000, from 14 columns.

    32,561 training and 16,281 test rows; always answering "no" scores 76%.
    """

    kind: str = "adult"
    source: ClassVar[Source] = Source(
        "adult", {name: f"{UCI}/adult/{name}" for name in ("adult.data", "adult.test")}
    )
    columns: ClassVar[str] = """
        #age workclass #fnlwgt education #education-num marital-status occupation relationship
        race sex #capital-gain #capital-loss #hours-per-week native-country"""


class Census(UciIncome):
    """UCI Census-Income (KDD), from the US Census Bureau: income above $50,000, from 40 columns.

    199,523 training and 99,762 test rows; always answering "no" scores 94%. The instance
    weight is not used.
    """

    kind: str = "census"
    source: ClassVar[Source] = Source(
        "census-income-kdd",
        {
            name: f"{UCI}/census-income-mld/{name}"
            for name in ("census-income.data.gz", "census-income.test.gz")
        },
    )
    columns: ClassVar[str] = """
        #age worker-class industry-code occupation-code education #wage-per-hour enrolled
        marital-status industry occupation race hispanic-origin sex union-member
        unemployment-reason employment-status #capital-gains #capital-losses #dividends
        tax-filer-status previous-region previous-state household-status household-summary
        #instance-weight msa-change region-change move-within-region same-house previous-sunbelt
        #employer-size family-under-18 father-country mother-country birth-country citizenship
        self-employed veteran-questionnaire veteran-benefits #weeks-worked year"""
    ignore: ClassVar[list[str]] = ["instance-weight"]
