import io
import re

import numpy as np
import pyarrow as pa
import pytest
from astropy.io import votable
from astropy.table import MaskedColumn, Table
from hypothesis import given
from hypothesis import strategies as st

import skysweep
from skysweep import SkysweepError
from skysweep.io.readers import votable as reader

FORMS = ("tabledata", "binary", "binary2")
FIELDS = (
    '<FIELD name="id" datatype="long"><VALUES null="-1"/></FIELD><FIELD name="name" datatype="char" arraysize="*"/>'
)


def encode_votable(table, form):
    votable.from_table(table).to_xml(file := io.BytesIO(), tabledata_format=form)
    return file.getvalue()


def read_votable(path, content, block=2**24):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "_BLOCK_BYTES", block)
        file = reader.VOTableFile(path, len)
        batches = list(file.read_batches(file.column_names, None))
    return pa.concat_tables(batches).to_pydict() if batches else {}


def build_document(rows):
    return f"<VOTABLE><RESOURCE><TABLE>{FIELDS}<DATA><TABLEDATA>{rows}</TABLEDATA></DATA></TABLE></RESOURCE></VOTABLE>"


@pytest.mark.filterwarnings("ignore::astropy.utils.exceptions.AstropyWarning")
@given(st.integers(0, 10**6), st.sampled_from(FORMS), st.integers(30, 3000))
def test_every_kind_of_field_is_what_astropy_reads(tmp_path_factory, seed, form, block):
    rng = np.random.default_rng(seed)
    rows = rng.integers(1, 20)
    lists = np.empty(rows, object)
    lists[:] = [np.ma.array(rng.normal(size=size), mask=False) for size in [*rng.integers(1, 5, rows), 7]][:rows]
    columns = {
        "long": rng.integers(2**62, size=rows),
        "short": rng.integers(-100, 100, rows).astype("i2"),
        "double": MaskedColumn(rng.normal(size=rows), mask=rng.random(rows) < 0.3),
        "flag": rng.random(rows) < 0.5,
        "flags": rng.random((rows, 11)) < 0.5,
        "word": rng.choice(["a<b & c", "é", "x"], rows),
        "text": rng.choice(["Gaia DR3 1", "</TD>"], rows).astype(object),
        "image": rng.integers(9, size=(rows, 2, 3)).astype("i4"),
        "list": lists,
    }
    table = Table({name: columns[name] for name in rng.permutation(list(columns))[: rng.integers(1, 10)]})
    content = encode_votable(table, form)
    actual = read_votable(tmp_path_factory.getbasetemp() / "any.vot", content, block)
    table = votable.parse_single_table(io.BytesIO(content)).to_table()
    assert list(actual) == table.colnames
    for name, cells in actual.items():
        if name in ("word", "text"):
            assert cells == table[name].tolist()
        else:
            kind = int if name == "long" else float
            column = table[name].filled(np.nan) if name == "double" else table[name]
            for cell, expected in zip(cells, column, strict=True):
                np.testing.assert_array_equal(np.array(cell, object).astype(kind), expected)


@pytest.mark.parametrize("block", [17, 2**24])
@pytest.mark.parametrize("prefix", ["", "vot:"])
def test_any_xml_spelling_of_rows_is_understood(tmp_path, block, prefix):
    text = build_document(
        '<TR ID="a"><TD >7</TD><TD><![CDATA[a<&b]]></TD></TR><!-- <TR><TD>8</TD></TR> -->\r\n'
        "<TR><TD/><TD>&#233;</TD></TR>\n<TR>\n <TD> -1 </TD>\n <TD />\n</TR>"
    )
    text = re.sub(r"<(/?)(?=[A-Z])", rf"<\1{prefix}", text)
    assert read_votable(tmp_path / "a.vot", text, block) == {"id": ["7", None, None], "name": ["a<&b", "é", None]}


def test_the_declared_encoding_is_used(tmp_path):
    text = '<?xml version="1.0" encoding="ISO-8859-1"?>' + build_document("<TR><TD>1</TD><TD>é</TD></TR>")
    assert read_votable(tmp_path / "a.vot", text.encode("latin-1"))["name"] == ["é"]


@pytest.mark.parametrize("empty", ["<DATA><TABLEDATA/></DATA>", "<DATA><TABLEDATA> </TABLEDATA></DATA>", ""])
def test_a_table_may_have_no_rows(tmp_path, empty):
    assert read_votable(tmp_path / "a.vot", re.sub("<DATA>.*</DATA>", empty, build_document(""))) == {}


STARS = Table({"source_id": range(500), **dict.fromkeys(("ra", "dec", "pmra", "pmdec"), np.ones(500))})
STATUS = b'</TABLE><INFO value="ERROR" name="QUERY_STATUS"/>'


@pytest.mark.parametrize(
    ("form", "spoil", "cause"),
    [
        *((form, lambda text: text[:-2000], "truncated") for form in FORMS),
        ("tabledata", lambda text: text.replace(b"<TD>77</TD>", b""), "a cell for each of its 5 fields"),
        ("binary", lambda text: re.sub(rb".{8}</STREAM", b"</STREAM", text), "truncated"),
        ("binary", lambda text: text.replace(b"<STREAM", b'<STREAM href="file:///etc/passwd"'), "another file"),
        ("tabledata", lambda text: text.replace(b"</TABLE>", STATUS), "reports an error"),
    ],
)
def test_lost_rows_are_an_error(tmp_path, form, spoil, cause):
    (tmp_path / "a.vot").write_bytes(spoil(encode_votable(STARS, form)))
    with pytest.raises(SkysweepError, match=cause):
        skysweep.ingest(tmp_path / "a.vot", tmp_path / "store")
