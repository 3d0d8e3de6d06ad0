"""The layouts of the benchmarks that come both as folders of images and as OpenGait's pickles.

Labels are spelled as in OpenGait's trees, so that either form, and its embeddings, suit the same protocol.
"""

from gaitfast.data.layouts import NUMBERED, Layout

_SEQUENCE = r"(?P<view>[^/]+)"
_RANDOM_NAME = r"(?=.+[A-Z])(?=.*\d\D)[^\W_]{8}$"  # as many of GREW's sequences have
_HEIGHT, _SCENE, _DRESS = r"(?P<height>[HL])", r"(?P<scene>scene\d(_s)?)", r"(?P<dress>[a-z]{2})"
_CASIA_E_CONDITION = "{height}-{scene}-{dress}-{take}"
_SUSTECH1K = r"(?P<subject>\d{4})/(?P<condition>\d\d(-[a-z]{2,})+)/(?P<view>\d{3}(-[a-z]+)?)"

LAYOUTS = (
    Layout(
        "0002/camid33_videoid2/seq0 (Gait3D)",
        r"(?P<subject>\d+)/(?P<condition>camid\d+_videoid\d+)/(?P<view>seq\d+)",
        split="Gait3D.json",
    ),
    Layout(
        "train/00001/4XPn5Z28 (GREW)",
        rf"train/(?P<id>\d+)/{_SEQUENCE}",
        "00",
        subject="{id}train",  # the test subjects have the same numbers
        branches=(
            Layout("", rf"gallery/(?P<subject>\d+)/{_SEQUENCE}", NUMBERED),
            Layout("", rf"probe/{_SEQUENCE}", "03", subject="probe"),
        ),
        signs=(r"(train|gallery)/\d+/[^/]+$", rf"test/probe/[^/]+$|\d{{5}}/{_RANDOM_NAME}"),
    ),
    Layout(
        "00001train/00/4XPn5Z28 (GREW)",
        rf"(?P<subject>\d+(train)?|probe)/(?P<condition>0[0-3])/{_SEQUENCE}",
        branches=(Layout("", rf"probe/{_SEQUENCE}", "03", subject="probe"),),
        signs=(rf"\d{{5}}train/00/|probe/03/|probe/{_RANDOM_NAME}",),
    ),
    Layout("000/U0_D0_BG/01_0 (CCPG)", r"(?P<subject>\d+)/(?P<condition>U\d_D\d(_BG)?)/(?P<view>\d+_\d+)"),
    Layout("0000/00-nm/000 (SUSTech1K)", _SUSTECH1K, split="SUSTech1K.json"),
    Layout(
        "0000/00-nm/000/Sils_aligned (SUSTech1K)",
        f"{_SUSTECH1K}/Sils_aligned",
        worth=8,  # beside the folders of the walk's other images
        split="SUSTech1K.json",
    ),
    Layout(
        "001/H/scene1/bg/000/1 (CASIA-E)",
        rf"(?P<subject>\d+)/{_HEIGHT}/{_SCENE}/{_DRESS}/(?P<view>\d{{3}})/(?P<take>\d)",
        _CASIA_E_CONDITION,
    ),
    Layout(
        "001/H-scene1-bg-1/000 (CASIA-E)",
        rf"(?P<subject>\d+)/{_HEIGHT}[-_]{_SCENE}[-_]{_DRESS}[-_](?P<take>\d)/(?P<view>\d{{3}})",
        _CASIA_E_CONDITION,
    ),
)
