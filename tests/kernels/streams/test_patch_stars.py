import numpy as np
from astropy.wcs import WCS
from hypothesis import given
from hypothesis import strategies as st

from skysweep.core.spherical_geometry import GreatCircleFrame, to_motion_vectors, to_ra_dec, to_unit_vectors
from skysweep.searches.streams.plane import TangentPlane
from skysweep_kernels.streams.patch_stars import counting_sort, project_stars
from skysweep_kernels.streams.stream_model import approximate_gaussian

centres = st.tuples(st.floats(0, 360), st.sampled_from([-90.0, -89.0, -30.0, 0.0, 60.0, 90.0]))


def draw_stars(frame):
    rng = np.random.default_rng(0)
    return *to_ra_dec(frame.to_positions(*rng.uniform(-14, 14, (2, 50)))), *rng.normal(0, 10, (2, 50))


@given(centres)
def test_positions_match_the_gnomonic_projection(centre):
    frame, wcs = GreatCircleFrame.from_position(*centre), WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval, wcs.wcs.crpix, wcs.wcs.lonpole = ["RA---TAN", "DEC--TAN"], centre, [1, 1], 180
    stars = draw_stars(frame)
    np.testing.assert_allclose(project_stars(*stars, frame.axes)[:2], wcs.world_to_pixel_values(*stars[:2]), atol=1e-4)


@given(centres)
def test_the_projection_round_trips_positions_and_motions(centre):
    frame = GreatCircleFrame.from_position(*centre, 45)
    stars = draw_stars(frame)
    positions, motions = TangentPlane(frame).to_sphere(*project_stars(*stars, frame.axes))
    np.testing.assert_allclose(positions, to_unit_vectors(*stars[:2]), atol=1e-6)
    np.testing.assert_allclose(motions, to_motion_vectors(*stars), atol=1e-4)


@given(st.lists(st.integers(0, 9)))
def test_counting_sort_is_a_stable_sort(keys):
    keys = np.array(keys, np.int32)
    order, starts = counting_sort(keys, 10)
    np.testing.assert_array_equal(order, np.argsort(keys, kind="stable"))
    np.testing.assert_array_equal(starts, np.searchsorted(np.sort(keys), np.arange(11)))


@given(st.floats(0, 1e9))
def test_bell_is_close_to_a_gaussian(squared):
    assert abs(approximate_gaussian(squared) - np.exp(-squared / 2)) < 1e-3
