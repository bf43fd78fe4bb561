"""`analyze` for a hybrid model, whose reuse depends on an engine's layout. It takes vLLM's."""

from collections.abc import Sequence

from kvtune.analysis.accounting import Accounting
from kvtune.analysis.analyze import analyze
from kvtune.analysis.breaks.lineage import Lineage
from kvtune.cache.plan import TierSpec
from kvtune.models.replica import Replica
from kvtune.policies.spec import PolicySpec
from kvtune.records.analysis import Analysis
from kvtune.records.choices import HitRule
from kvtune.sim.hybrid_caveats import hybrid_notices
from kvtune.sim.replayed_curve import lru_curve
from kvtune.sim.serving import Serving
from kvtune.sim.sweep import Sweeper
from kvtune.units import Size


def analyze_hybrid(
    lineage: Lineage, replica: Replica, capacities: Sequence[Size], windows_s: Sequence[float]
) -> Analysis:
    trace = lineage.trace
    accounting, serving = Accounting(trace, replica), Serving.one_at_a_time(replica, trace)
    curve = lru_curve(accounting, serving, Sweeper())
    analysis = analyze(accounting, capacities, windows_s, curve, lineage)
    if hybrid := serving.hybrid_setup([TierSpec(PolicySpec.parse("lru"), 1)]):
        analysis.settings |= hybrid.settings()
        analysis.warnings += hybrid_notices(hybrid, trace, HitRule.PREFIX)
    return analysis
