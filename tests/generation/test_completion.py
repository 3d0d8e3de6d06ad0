import json

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from gaitfast.cli import app
from gaitfast.errors import GaitfastError
from gaitfast.evaluation import load_protocol
from gaitfast.generation import complete, completion_errors
from gaitfast.generation.inputs import load_generators, read_picture
from gaitfast.models.views import draw_visible
from tests.generation.faces import FACES, draw_face, face_store
from tests.toy import PROTOCOL


@pytest.mark.parametrize("held_out", [False, True])
def test_completion_beats_the_mean_by_the_errors_of_the_written_pictures(occluded, faces, held_out, tmp_path):
    result = complete(occluded.path, faces.path, tmp_path, held_out=held_out)
    indices = load_protocol("cmu-faces").split(faces.walks)[held_out]
    written = np.array([cv2.imread(str(*tmp_path.glob(f"{i:05d}_*")), cv2.IMREAD_UNCHANGED) for i in indices])
    differences = abs(written - np.array([faces.frames(i)[0, 0] for i in indices], float)) / 127.5
    visible = draw_visible("B20", 0, [faces.walks[i] for i in indices])[:, 0].numpy()
    assert not differences[visible].any()
    assert result.error == pytest.approx(differences[~visible].mean(), abs=2e-3)
    assert result.error < 0.6 * result.mean_fill_error
    expected = {"error": result.error, "mean_fill_error": result.mean_fill_error, "images": len(indices)}
    assert completion_errors(occluded, faces, indices, together=not held_out) == expected


def test_held_out_images_are_completed_without_their_hidden_pixels(occluded, faces, tmp_path):
    def spoil(face, image):
        return np.where(draw_visible("R0.5", 0, [face])[0], image, 255 - image)

    pictures = []
    for name, store in {"whole": faces, "spoilt": face_store(tmp_path / "data", spoil=spoil)}.items():
        complete(occluded.path, store.path, tmp_path / name, occlusion="R0.5", held_out=True)
        pictures.append([file.read_bytes() for file in sorted((tmp_path / name).glob("0*"))])
    assert len(pictures[0]) == 17 and pictures[0] == pictures[1]
    with pytest.raises(GaitfastError, match="wasn't trained on these images"):
        complete(occluded.path, tmp_path / "data", tmp_path / "out")


@pytest.mark.parametrize("side", [40, 64, 150])
@pytest.mark.parametrize("kind", ["faces", "gait"])
def test_what_lies_under_a_users_mask_is_ignored_however_the_mask_is_saved(kind, side, clean, gait, tmp_path):
    run, image = clean if kind == "faces" else gait, cv2.resize(draw_face(FACES[8], 1)[0], (side, side + 9))
    if kind == "gait":
        image = np.pad(image[2:-2, 2:-2], 2)  # a GEI has a black background
    hole = np.zeros_like(image)
    hole[13:26, 11:29] = 1
    black = np.zeros_like(hole)
    results = []
    for number, mask in enumerate([hole, hole * 255, np.dstack([black, black, black, hole * 255])]):
        cv2.imwrite(str(tmp_path / "mask.png"), mask)
        cv2.imwrite(str(tmp_path / "image.png"), np.where(hole, 120 * number, image).astype(np.uint8))
        result = complete(
            run.path, tmp_path / "image.png", tmp_path / str(number), mask=tmp_path / "mask.png"
        )
        results.append((tmp_path / str(number) / "completed.png").read_bytes())
    assert len(set(results)) == 1 and result.error is None


@pytest.mark.parametrize("saved", ["light on black", "dark on white", "transparent"])
@pytest.mark.parametrize(
    "shown", [np.s_[:20], np.s_[40:], np.s_[:, :24], np.s_[8:-8, 8:-8], np.s_[:, 10:-10]]
)
def test_an_occluder_has_no_say_in_how_a_gei_is_read(saved, shown, gait, tmp_path):
    model, gei = load_generators(gait, "cpu"), np.zeros((64, 64), np.uint8)
    gei[:, 20:44] = np.linspace(5, 255, 64)[:, None] * np.hanning(24)
    hidden = np.full_like(gei, 255)
    hidden[shown] = 0
    cv2.imwrite(str(tmp_path / "mask.png"), hidden)
    alpha = (gei > 0) * np.uint8(255) if saved == "transparent" else np.full_like(gei, 255)
    for occluder in ([0, 0, 0, 255], [255] * 4, [128, 128, 128, 255], [0, 0, 255, 255], [0] * 4):
        image = np.dstack([~gei if saved == "dark on white" else gei] * 3 + [alpha])
        image[hidden > 0] = occluder
        cv2.imwrite(str(tmp_path / "gei.png"), image)
        read = read_picture(tmp_path / "gei.png", model, tmp_path / "mask.png")[0, 0]
        np.testing.assert_allclose(read[shown], gei[shown] / 255, atol=1e-6)


@pytest.mark.parametrize(
    ("mask", "options", "cause"),
    [
        (None, {}, "Nothing is hidden"),
        (None, {"occlusion": "R1.5"}, "not a pattern"),
        (None, {"occlusion": "B20", "held_out": True}, "held-out doesn't apply"),
        (np.eye(64), {"occlusion": "B20"}, "occlusion doesn't apply"),
        (np.eye(32), {}, "is 32×32 pixels, but .* is 64×64"),
        (np.zeros((64, 64)), {}, "hides none"),
        (np.ones((64, 64)), {}, "hides all"),
    ],
)
def test_a_bad_request_writes_nothing(clean, tmp_path, mask, options, cause):
    cv2.imwrite(str(tmp_path / "face.png"), draw_face(FACES[0], 1)[0])
    if mask is not None:
        cv2.imwrite(str(tmp_path / "mask.png"), (255 * mask).astype(np.uint8))
        options = {**options, "mask": tmp_path / "mask.png"}
    with pytest.raises(GaitfastError, match=cause):
        complete(clean.path, tmp_path / "face.png", tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_geis_are_completed_too(gait, walks, tmp_path):
    result = complete(gait.path, walks.path, tmp_path, occlusion="R0.9", protocol=PROTOCOL)
    assert result.images == 28 and 0 < result.error < 0.2


def test_both_commands_print_their_errors(occluded, faces, tmp_path):
    def call(command, out, *options):
        result = CliRunner().invoke(
            app, [command, *map(str, (occluded.path, faces.path, tmp_path / out)), *options]
        )
        assert result.exit_code == 0
        return result.stdout

    completed = json.loads(call("complete", "a", "--held-out", "--json"))
    assert f"{completed['error']:.4f}" in call("complete", "b", "--held-out")
    rotated = json.loads(call("rotate", "c", "--to", "left", "--json"))
    assert f"{rotated['errors']['left']['error']:.4f}" in call("rotate", "d", "--to", "left")
