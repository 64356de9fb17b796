from elsewise.core.settings import Settings, StateSettings


def test_fingerprints_stay_as_released_until_a_later_flag_is_set():
    assert Settings().identity == (
        "Settings(lags=None, false_discovery_rate=0.05, forbid=(), require=(), graph_only=False, "
        "seed=0)"
    )
    assert StateSettings().identity == (
        "StateSettings(perception='auto', states=None, backbone=None, objective='gcl', plain=False)"
    )
    flags = [Settings(parameters=1), Settings(context=1), Settings()]
    flags += [StateSettings(keypoints=1), StateSettings(large=True), StateSettings()]
    assert len({own.identity for own in flags}) == len(flags)
