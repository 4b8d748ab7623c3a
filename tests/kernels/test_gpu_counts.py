"""What XLA's programs for an H100 would do. `.ci/installs` fetches that compiler, and runs this."""

from importlib.util import find_spec

import offline_gpu
import pytest

needs_the_compiler = pytest.mark.skipif(
    not (find_spec("jax_plugins") and find_spec("jax_plugins.xla_cuda13")),
    reason="it needs jax[cuda13] 0.11.2, with JAX_PLATFORMS=cpu",
)

LIMITS = {
    "replay, rank 32": {"bytes": 55, "flops": 10_000},
    "route": {"bytes": 500, "flops": 45_000, "launches an event": 1.25},
    "vote": {"bytes": 700, "flops": 45_000, "launches an event": 4},
    "route, chosen feedback": {"bytes": 600, "flops": 1200, "launches an event": 30},
    "route, budget and baseline": {},
    "the same, chosen": {},
    "route, on each of 8 devices": {"collectives": 4 * 4096 / 32, "exchanged MB": 5},
    "top-4 spectrum, a peer": {"launches an event": 1500},
}

MODULE = """
%sum (a: f32[100], b: f32[8,100], i: s32[]) -> f32[100] {
  %a = f32[100]{0} parameter(0)
  %b = f32[8,100]{1,0} parameter(1)
  %i = s32[] parameter(2)
  %row = f32[1,100]{1,0} dynamic-slice(%b, %i, %i), dynamic_slice_sizes={1,100}
  %flat = f32[100]{0} bitcast(%row)
  ROOT %add = f32[100]{0} add(%a, %flat)
}

%body (all: (f32[100], f32[8,100], s32[])) -> f32[100] {
  %a = f32[100]{0} get-tuple-element(%all), index=0
  ROOT %step = f32[100]{0} fusion(%a, %b, %i), kind=kLoop, calls=%sum
}

ENTRY %main (x: f32[100]) -> f32[100] {
  %x = f32[100]{0} parameter(0)
  %known = f32[100]{0} while(%x), body=%body, backend_config={"known_trip_count":{"n":"8"}}
  ROOT %unknown = f32[100]{0} while(%known), body=%body
}
"""


def test_a_small_module_is_counted_as_by_hand():
    counts = offline_gpu.Module(MODULE).counts()
    assert counts == {"launches": 9, "bytes": 9 * 1204, "other_flops": 900, "host_waits": 1}


@pytest.mark.slow
@needs_the_compiler
@pytest.mark.parametrize("name", LIMITS)
def test_the_counts_stay_within_their_limits(name):
    import counts

    found = counts.figures(name)
    assert found["bytes"] > 8 and found["host waits"] <= counts.EVENTS / 256
    assert {key: found[key] for key, most in LIMITS[name].items() if found[key] > most} == {}
