from gaitfast.gallery.identifying import Answer, Match, one_place_each


def answer(start, end, name, score):
    return Answer(1, start, end, 30, name, [Match(name or "Ann", score)], 0.5, 0.05, None)


def test_of_two_people_in_view_at_once_only_the_better_match_keeps_a_name():
    answers = [
        answer(0, 4, "Ann", 0.8),
        answer(2, 6, "Ann", 0.9),
        answer(2, 6, "Bob", 0.7),
        answer(6.1, 9, "Ann", 0.6),
        answer(0, 9, None, 0.1),
    ]
    assert [each.name for each in one_place_each(answers)] == [None, "Ann", "Bob", "Ann", None]


def test_someone_called_unknown_doesnt_pass_for_a_stranger():
    assert answer(0, 1, None, 0.1).verdict == "unknown" != answer(0, 1, "unknown", 0.9).verdict
