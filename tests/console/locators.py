"""Finding things on the console's pages as a person would name them."""


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def card(page, title):
    return page.locator(".card", has=page.get_by_role("heading", name=title))


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def fits_its_screen(page):
    return page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")
