"""Couplings in the 0/1 and the ±1 convention, strengths between columns, and tables of both."""

from boltz.evaluation.strengths import Strengths, strengths
from boltz.interop._conventions import Couplings, couplings
from boltz.interop._coupling_table import Table, table

__all__ = ["Couplings", "Strengths", "Table", "couplings", "strengths", "table"]
