from dataclasses import replace

import cv2
import numpy as np
import pytest

from gaitfast.errors import GaitfastError
from gaitfast.evaluation import evaluate, load_protocol, load_recogniser
from gaitfast.generation import rotate, rotation_errors
from gaitfast.generation.illustrations import illustrate
from tests.generation.faces import FACES, draw_face, face_run, face_store
from tests.toy import PROTOCOL, contents, toy_run, toy_store, toy_walks

POSES = ["left", "right"]


def read(path):
    return cv2.imread(str(path), cv2.IMREAD_UNCHANGED)


def test_rotation_beats_the_mean_image_by_the_errors_of_the_written_pictures(clean, faces, tmp_path):
    result = rotate(clean.path, faces.path, tmp_path, targets=POSES)
    training, test = load_protocol("cmu-faces").split(faces.walks)
    assert result.errors == rotation_errors(clean, faces, test, "straight", POSES)
    for pose, count in zip(POSES, (5, 6), strict=True):
        mean = np.mean([faces.frames(i)[0, 0] for i in training if faces.walks[i].view == pose], 0)
        truths = {faces.walks[i].subject: faces.frames(i)[0, 0] for i in test if faces.walks[i].view == pose}
        written = [read(*tmp_path.glob(f"*_{name}_neutral-open_straight_to_{pose}.png")) for name in truths]
        truth, found = np.array(list(truths.values()), float), result.errors[pose]
        assert found["images"] == count
        assert found["error"] == pytest.approx(abs(written - truth).mean() / 127.5, abs=2e-3)
        assert found["mean_image_error"] == pytest.approx(abs(mean - truth).mean() / 127.5, abs=1e-5)
        assert found["error"] < 0.6 * found["mean_image_error"]


def test_people_who_did_not_train_are_rotated(clean, faces, tmp_path):
    protocol = replace(load_protocol("cmu-faces:unseen"), train=4)
    run = toy_run("mvgsr", faces, tmp_path, {"virtual_subjects": 0}, protocol=protocol)
    assert set(run.record.subjects) == {"p0", "p1", "p2", "p3"}
    errors = evaluate(run, faces, protocol=protocol).rotation
    assert {pose: each["images"] for pose, each in errors.items()} == {"left": 7, "right": 8}
    neutral = replace(protocol, rotation=replace(protocol.rotation, conditions=["neutral-*"]))
    with pytest.raises(GaitfastError, match="was trained on 2 of the subjects"):
        evaluate(clean, faces, protocol=neutral)


def test_a_file_is_rotated_as_in_a_store_and_its_view_is_found(clean, faces, tmp_path):
    index = next(
        i for i, face in enumerate(FACES) if (face.condition, face.view) == ("neutral-open", "right")
    )
    cv2.imwrite(str(tmp_path / "face.png"), draw_face(FACES[index], 1)[0])
    result = rotate(clean.path, tmp_path / "face.png", tmp_path / "file")
    rotate(clean.path, faces.path, tmp_path / "store", view="right")
    assert (result.view, result.targets, result.errors) == ("right", [*POSES, "straight"], {})
    stored = read(*(tmp_path / "store").glob(f"{index:05d}_*_to_left.png"))
    assert abs(read(tmp_path / "file" / "view_left.png").astype(int) - stored).max() <= 1


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_colour_faces_keep_their_channels_in_order(recipe, tmp_path):
    red = np.array([255, 0, 0], np.uint8)[:, None, None]
    store = face_store(tmp_path / "data", 3, lambda face, image: image | red)
    run = face_run(store, tmp_path / "run", {"steps": 2, "centre": True}, recipe=recipe)
    assert run.record.settings.faces
    rotate(run.path, store.path, tmp_path / "out", targets=["left"])
    blue, green, found = read(next((tmp_path / "out").glob("0*.png"))).mean((0, 1))
    assert found > max(blue, green)


def test_a_gei_goes_into_all_views_whatever_they_are_called(tmp_path):
    store = toy_store(tmp_path / "data", toy_walks(views=(" 0", "+0", "0")))
    run = toy_run("mvgsr", store, tmp_path / "run")
    result = rotate(run.path, store.path, tmp_path / "out", view="0", protocol=PROTOCOL)
    assert result.images == 8 and [errors["images"] for errors in result.errors.values()] == [8] * 3
    assert len(list((tmp_path / "out").iterdir())) == 8 * 3 + 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"view": "045", "protocol": PROTOCOL}, "views 000, 090, but none for 045"),
        ({"targets": ["045"], "protocol": PROTOCOL}, "none for 045"),
        ({}, "protocol toy, which isn't built in"),
    ],
)
def test_a_bad_request_writes_nothing(gait, walks, tmp_path, options, cause):
    with pytest.raises(GaitfastError, match=cause):
        rotate(gait.path, walks.path, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_files_are_never_overwritten_and_other_runs_and_stores_are_refused(gait, walks, faces, tmp_path):
    before = contents(walks.path)
    for run, source, out, cause in [
        (gait, walks.path, walks.path, "already exists"),
        (gait, faces.path, tmp_path / "out", "wasn't prepared like"),
        (toy_run("gaitnet", walks, tmp_path / "run"), walks.path, tmp_path / "out", "generates no views"),
    ]:
        with pytest.raises(GaitfastError, match=cause):
            rotate(run.path, source, out, protocol=PROTOCOL)
    assert contents(walks.path) == before


def test_reports_get_pictures_of_walks_and_faces(gait, walks, occluded, faces):
    (picture,) = illustrate(load_recogniser(gait), walks, range(29, 44)).values()
    assert (picture.shape, picture.dtype) == ((26 + 6 * 66, 5 * 66, 3), np.uint8)
    headings = np.split(picture[:26], 5, 1)
    assert len({each.tobytes() for each in headings}) == 5 and all((each < 128).any() for each in headings)
    pictures = illustrate(load_recogniser(occluded), faces, range(9))
    assert [picture.shape[:2] for picture in pictures.values()] == [
        (26 + 3 * 66, 7 * 66),
        (26 + 3 * 66, 3 * 66),
    ]
