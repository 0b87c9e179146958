import pytest

from vgfserve.errors import InvalidRequestError
from vgfserve.store.references import Reference, check_name, parse_reference


@pytest.mark.parametrize(
    "text", ["", "a\nb", "a\0", "m:", "m:0", "m:01", "m:1:2", "sha256", "sha256:12", "n" * 256]
)
def test_a_bad_reference_is_refused(text):
    with pytest.raises(InvalidRequestError):
        parse_reference(text)


def test_a_digest_may_be_typed_in_capitals():
    assert parse_reference("SHA256:" + "AB" * 32) == Reference(digest="sha256:" + "ab" * 32)


def test_the_limit_on_a_name_counts_characters_and_is_stated():
    check_name("語" * 255)
    with pytest.raises(InvalidRequestError, match="256 characters, and the limit is 255"):
        check_name("語" * 256)
