import pytest

from fdepth.report.analysis.groups import _format_option_value


@pytest.mark.parametrize("option", ["mask", "test"])
def test_a_report_names_an_attached_file_without_its_directory(option):
    assert _format_option_value(option, "/private/directory/held.csv") == "held.csv"
