from gaitfast.demo import run_video_demo


def test_the_demo_names_its_walkers_and_no_stranger():
    names = {person: [answer.name for answer in answers] for person, answers in run_video_demo().items()}
    assert names == {"walker 1": ["walker 1"], "walker 2": ["walker 2"], "a stranger": [None]}
