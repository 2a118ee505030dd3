"""The checks of `pipe audit` that suit any kind of data, as the registry finds them."""

from pipeline_cli.tools.audit.checks import AbsentClasses, Records, Rules, SourceWarnings
from pipeline_cli.tools.audit.duplicates import Duplicates
from pipeline_cli.tools.audit.leaks import TargetLeaks

AUDIT_CHECKS = [Records(), SourceWarnings(), Duplicates(), AbsentClasses(), TargetLeaks(), Rules()]
