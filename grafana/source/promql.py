"""The few shapes of query that the panels use. Each narrows its metric to the chosen jobs and instances."""

# Outcomes of turnstop_turns_total.
USED_A_TURN = 'outcome!~"provider_error|unreachable"'
ESTIMATED = 'outcome=~"estimated|cut|disconnected|incomplete"'


def select(metric: str, *matchers: str) -> str:
    return metric + "{" + ", ".join(['job=~"$job"', 'instance=~"$instance"', *matchers]) + "}"


def _sum(expression: str, by: str) -> str:
    return f"sum by ({by}) ({expression})" if by else f"sum({expression})"


def rate(counter: str, *matchers: str, by: str = "") -> str:
    return _sum(f"rate({select(counter, *matchers)}[$__rate_interval])", by)


def per_minute(counter: str, *matchers: str, by: str = "") -> str:
    return f"60 * {rate(counter, *matchers, by=by)}"


def total(counter: str, *matchers: str, by: str = "") -> str:
    """Over the dashboard's whole time range."""
    return _sum(f"increase({select(counter, *matchers)}[$__range])", by)


def count(counter: str, *matchers: str, by: str = "") -> str:
    """Prometheus extrapolates an increase, and nobody wants to read of 2.04 stops."""
    return f"round({total(counter, *matchers, by=by)})"


def in_use(expression: str, counter: str, by: str) -> str:
    """Known series start at zero. This keeps those that never moved out of a legend."""
    return f"{expression} and {_sum(select(counter), by)} > 0"


def ratio(part: str, whole: str) -> str:
    """Empty rather than NaN while there is no traffic."""
    return f"({part}) / ({whole} > 0)"


def quantile(share: float, histogram: str) -> str:
    return f"histogram_quantile({share}, {rate(f'{histogram}_bucket', by='le')})"


def range_quantile(share: float, histogram: str) -> str:
    """The comparison drops the NaN of an empty histogram."""
    return f"histogram_quantile({share}, {total(f'{histogram}_bucket', by='le')}) >= 0"


def of_proxies(expression: str) -> str:
    """Every Prometheus client exports process_*, so keep only the targets that are turnstop."""
    return f"{expression} and on (job, instance) {select('turnstop_build_info')}"
