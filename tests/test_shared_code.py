from tests.support.box import Box


def test_a_session_runs_on_the_links_that_the_tests_give_it(person):
    """If not, every test still passes, and the suite takes minutes longer."""
    Box(person)
    (copy,) = (person.state / "code").iterdir()
    assert (copy / "containment").is_symlink()
