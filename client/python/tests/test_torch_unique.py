import pytest

torch = pytest.importorskip("torch")

from paramd.torch.unique import unique  # noqa: E402


@pytest.mark.parametrize("shape", [(), (0,), (1,), (1023,), (32, 32)])
@pytest.mark.parametrize("offset", [0, -20, 2**52 - 40, 2**53 - 20, 2**62])
def test_it_gives_what_pytorch_does_and_leaves_the_ids(shape, offset):
    ids = torch.randint(40, shape, generator=torch.Generator().manual_seed(0)) + offset
    for given in ids, ids.t(), ids.int():
        before = given.clone()
        for own, expected in zip(
            unique(given), torch.unique(given, return_inverse=True), strict=True
        ):
            assert torch.equal(own.long(), expected.long())
        assert torch.equal(given, before)
