"""The sampler, on a clock whose readings are whatever the timed call returns."""

import itertools

import numpy as np
import pytest

from megnb.timing import noise, sampling
from megnb.timing.clocks import Sample
from megnb.timing.sampling import Series

PLENTY = 1000.0  # seconds


class ScriptedClock:
    emulated = False

    def wake(self):
        pass

    def held(self, call, *, cold):
        reading = call()
        return reading and Sample(reading if cold else reading / 2, host_us=7.0)

    def unheld(self, call, *, cold):
        return Sample(99.0)


def scripted(*first, then):
    return Series(itertools.chain(first, itertools.repeat(then)).__next__)


def sample(*everyone, seconds=PLENTY, times=None):
    sampling.sample(ScriptedClock(), everyone, seconds, times)
    return everyone[0]


def test_cold_hot_and_host_times_are_kept_apart():
    series = sample(scripted(then=10.0))
    assert (set(series.cold), set(series.hot), set(series.host)) == ({10.0}, {5.0}, {7.0})


def test_warm_up_lasts_until_the_time_is_steady():
    assert set(sample(scripted(80.0, 40.0, 20.0, 12.0, then=10.0)).cold) == {10.0}


def test_noisier_calls_get_more_samples_up_to_a_limit():
    rng = np.random.default_rng(0)
    steady, noisy, wild = (
        len(sample(Series(lambda sd=sd: rng.normal(100, sd))).cold) for sd in (0.1, 2, 10)
    )
    assert 20 == steady < noisy < wild == 200


def test_without_time_there_are_still_five_samples_and_a_hot_one():
    series = sample(scripted(then=10.0), seconds=0)
    assert (len(series.cold), len(series.hot)) == (5, 1)


@pytest.mark.parametrize("times", [1, 300])
def test_set_times_gives_exactly_that_many(times):
    assert len(sample(scripted(then=10.0), times=times).cold) == times


def test_contenders_share_a_drift_of_the_card():
    readings = itertools.count(1000.0)
    first, second = Series(readings.__next__), Series(readings.__next__)
    sample(first, second, times=50)
    assert abs(np.median(first.cold) - np.median(second.cold)) <= 1


def test_one_expired_hold_is_tried_again():
    series = sample(scripted(10.0, 10.0, 10.0, None, then=10.0))
    assert (series.unheld, set(series.cold)) == ("", {10.0})


def test_a_call_that_starts_to_synchronise_is_timed_afresh_without_the_hold():
    series = sample(scripted(*[10.0] * 8, then=None))
    assert (series.unheld, set(series.cold), series.host) == (sampling.WAITS, {99.0}, [])


def test_a_call_that_raises_drops_out_and_the_others_go_on():
    broken, sound = Series([10.0].pop), scripted(then=10.0)
    sample(broken, sound)
    assert isinstance(broken.error, IndexError)
    assert len(sound.cold) == 20


def test_the_medians_error_matches_its_scatter_over_many_series():
    series = np.random.default_rng(0).normal(100, 5, (400, 101))
    estimated = np.mean([noise.median_error(list(samples)) for samples in series])
    assert estimated == pytest.approx(np.median(series, axis=1).std() / 100, rel=0.1)
