# ruff: noqa: RUF001

import pytest

from perdure.core.text import decode_document, decode_text, is_garbled

NUMBERS = "".join(f"2027-01-05,{n * 7919},{n * 37}\n" for n in range(200))


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Towar;Kwota\nMąka żytnia, świeża;120\nMasło z Łodzi;80\n"),
        ("cp1251", "Товар;Сумма\nХлеб ржаной;120\n"),
        ("cp1253", "Είδος;Ποσό\nΨωμί;120\nΤυρί φέτα;80\n"),
        ("cp932", f"日付,数量,金額\n{NUMBERS}"),
        ("cp1252", "It’s due – pay €5.\n"),
    ],
    ids=lambda value: value[:6],
)
def test_a_spreadsheet_s_csv_is_read_and_saved_in_its_code_page(encoding, text):
    saved = text.replace("\n", "\r\n").encode(encoding)
    read = decode_text(saved)
    assert (read.text, read.encode_like(text), is_garbled(saved, read)) == (text, saved, False)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp1257", "Prekė"), ("cp1252", "Tea,£5.00"), ("utf-16-le", "a,b"), ("utf-32-be", "é")],
)
def test_a_charset_settles_what_cannot_be_guessed(encoding, text):
    assert decode_text(text.encode(encoding), f"text/csv; charset={encoding}").text == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_plain_unicode_stands_above_a_wrong_charset(encoding):
    assert decode_text("Prekė".encode(encoding), "text/csv; charset=latin-1").text == "Prekė"


def test_one_broken_byte_costs_one_character_and_is_noticed():
    saved = "Счёт оплачен".encode("utf-8-sig") + b"\xd0 ok"
    assert decode_text(saved).text == "Счёт оплачен\ufffd ok"
    with pytest.raises(ValueError, match="not valid UTF-8"):
        decode_document(saved)
    assert decode_document("\ufffd".encode()) == "\ufffd"
