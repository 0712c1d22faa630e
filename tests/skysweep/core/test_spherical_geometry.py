import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from hypothesis import given
from hypothesis import strategies as st

from skysweep.core.spherical_geometry import (
    GreatCircleFrame,
    compute_separation,
    to_motion_vectors,
    to_ra_dec,
    to_unit_vectors,
)

positions = st.tuples(st.floats(0, 360), st.floats(-90, 90))


@given(positions, positions)
def test_separation_matches_astropy(first, second):
    expected = SkyCoord(*first, unit="deg").separation(SkyCoord(*second, unit="deg")).deg
    assert abs(compute_separation(to_unit_vectors(*first), to_unit_vectors(*second)) - expected) < 1e-5


@given(positions)
def test_frame_rotation_matches_astropy(origin):
    rng, speed = np.random.default_rng(0), u.mas / u.yr
    ra, dec, pmra, pmdec = rng.uniform([0, -89, -9, -9], [360, 89, 9, 9], (20, 4)).T
    stars = SkyCoord(ra * u.deg, dec * u.deg, pm_ra_cosdec=pmra * speed, pm_dec=pmdec * speed)
    expected = stars.transform_to(SkyCoord(*origin, unit="deg").skyoffset_frame())
    frame = GreatCircleFrame.from_position(*origin)
    phi1, phi2 = frame.to_coordinates(to_unit_vectors(ra, dec))
    motions = frame.to_motion_components(phi1, phi2, to_motion_vectors(ra, dec, pmra, pmdec))
    expected_values = expected.lon.deg, expected.lat.deg, expected.pm_lon_coslat.value, expected.pm_lat.value
    np.testing.assert_allclose([phi1, phi2, *motions], expected_values, atol=1e-7)


def test_ra_is_never_360():
    assert to_ra_dec(np.array([1, -1e-18, 0]))[0] == 0
