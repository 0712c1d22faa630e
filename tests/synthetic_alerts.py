"""Alerts in Rubin's layout, with stamps that astropy cuts out of a simulated detector."""

import io

import fastavro
import numpy as np
from astropy.io import fits
from astropy.nddata import Cutout2D
from astropy.wcs import WCS

CUTOUT_FIELDS = ("cutoutScience", "cutoutTemplate", "cutoutDifference")
DETECTOR_SIDE = 4000
SOURCE_TYPES = {"diaSourceId": "long", "ra": "double", "dec": "double", "midpointMjdTai": "double"}
SOURCE_TYPES |= {"x": "double", "y": "double", "band": "string"}


def make_schemas(namespace="lsst.v7_1", source_types=SOURCE_TYPES):
    """Return the alert's schema, and the schema of the source record that it refers to by name."""
    source_fields = [{"name": name, "type": avro_type} for name, avro_type in source_types.items()]
    alert_fields = [{"name": "diaSource", "type": f"{namespace}.diaSource"}]
    alert_fields += [{"name": name, "type": ["null", "bytes"]} for name in CUTOUT_FIELDS]
    return tuple(
        {"type": "record", "namespace": namespace, "name": name, "fields": fields}
        for name, fields in (("alert", alert_fields), ("diaSource", source_fields))
    )


def inline_schemas(alert_schema, source_schema):
    return alert_schema | {"fields": [{"name": "diaSource", "type": source_schema}, *alert_schema["fields"][1:]]}


ALERT_SCHEMA = inline_schemas(*make_schemas())


def cut_stamp(x, y, size, mode="partial"):
    """Return a Cutout2D of a point source at the zero-based detector position `x`, `y`, and its RA and Dec."""
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval, wcs.wcs.crpix = ["RA---TAN", "DEC--TAN"], [53.1, -28.1], [2000, 2000]
    wcs.wcs.cd = np.array([[-4.9, -2.6], [-2.6, 4.9]]) * 1e-5
    detector = np.broadcast_to(np.float32(0), (DETECTOR_SIDE, DETECTOR_SIDE))
    cutout = Cutout2D(detector, (x, y), size, wcs=wcs, mode=mode, copy=True)
    (rows, columns), (column, row) = np.indices(cutout.shape), cutout.input_position_cutout
    # Integer noise is the same on every platform, and so are the checksums of the labels' fixture.
    noise = (rows * 7919 + columns * 104729 + rows * columns * 31) % 17
    cutout.data += np.rint(1e6 * np.exp(-((columns - column) ** 2 + (rows - row) ** 2) / 8)) + noise
    return cutout, *map(float, wcs.pixel_to_world_values(x, y))


def encode_fits(pixels, header=None):
    fits.PrimaryHDU(pixels, header).writeto(buffer := io.BytesIO())
    return buffer.getvalue()


def make_alert(source_id, x=208.1, y=3978.7, size=30, mode="partial"):
    cutout, ra, dec = cut_stamp(x, y, size, mode)
    # As Rubin's ap_association writes them: the WCS refers to the source, and CUTMIN precedes the first pixel.
    column, row = cutout.input_position_cutout
    cutout.wcs.wcs.crpix, cutout.wcs.wcs.crval = [column + 1, row + 1], [ra, dec]
    header = cutout.wcs.to_header()
    header.update(CUTMINX=round(x - column) - 1, CUTMINY=round(y - row) - 1)
    source = {"diaSourceId": source_id, "ra": ra, "dec": dec, "midpointMjdTai": 60630.2, "x": x, "y": y, "band": "r"}
    return {"diaSource": source} | dict.fromkeys(CUTOUT_FIELDS, encode_fits(cutout.data, header))


def encode_container(alerts, **options):
    fastavro.writer(buffer := io.BytesIO(), ALERT_SCHEMA, alerts, **options)
    return buffer.getvalue()


def encode_record(alert, schema=ALERT_SCHEMA):
    fastavro.schemaless_writer(buffer := io.BytesIO(), schema, alert)
    return buffer.getvalue()
