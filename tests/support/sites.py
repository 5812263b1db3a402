"""Reads the dashboard's pages in a browser."""

import json


def banner(page):
    section = page.locator(".banner").first
    return section.get_attribute("class").split()[1], section.locator("h1").inner_text()


def squares(page):
    """The first row of the grid of hangs, by column."""
    cells = page.locator("table.grid").first.locator("tbody tr").first.locator("td").all()
    return {cell.get_attribute("data-key"): " ".join(cell.inner_text().split()) for cell in cells}


def charts(page):
    return json.loads(page.locator("#charts").text_content())
