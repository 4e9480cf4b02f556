"""Tests that are generated from an op's declaration."""

from opforge.testing.checking import CHECKS, check_op
from opforge.testing.report import CheckError, Fault, Report
from opforge.testing.trial import Trial

__all__ = ["CHECKS", "CheckError", "Fault", "Report", "Trial", "check_op"]
