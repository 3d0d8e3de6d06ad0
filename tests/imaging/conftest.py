from tests.data.conftest import masks, scene  # noqa: F401
