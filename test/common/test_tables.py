from rich.console import Console

from cmnet_ros.common.tables import Table


def test_markdown_has_caption_separator_and_escaped_pipes():
    table = Table(['Method', 'PSNR'], [['a|b', '21.5']], caption='Scores')
    assert table.format_markdown() == 'Scores\n\n| Method | PSNR |\n|---|---|\n| a\\|b | 21.5 |'


def test_terminal_output_aligns_columns_and_ignores_markup():
    console = Console(width=80)
    with console.capture() as capture:
        console.print(Table(['Method', 'PSNR'], [['[bold]a', '9.5'], ['b', '21.5']]))
    header, _, *rows = capture.get().splitlines()
    assert [header, *rows] == ['Method  PSNR', '[bold]a  9.5', 'b       21.5']
