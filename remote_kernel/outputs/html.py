"""HTML and Markdown that run no script, restyle nothing outside themselves, and load nothing."""

import base64
import hashlib
import re
from itertools import accumulate

import nh3

from . import css
from .images import check_picture
from .text import disarm_tex, has_active_tex

_TAGS = (nh3.ALLOWED_TAGS | {"tfoot", "progress", "section"}) - {"area", "map", "wbr"}
_ATTRIBUTES = {
    "*": {"class", "id", "style", "title", "align", "valign", "lang", "dir"},
    "a": {"href"},
    "img": {"src", "alt", "width", "height"},
    "table": {"border", "cellpadding", "cellspacing", "width"},
    "td": {"colspan", "rowspan"},
    "th": {"colspan", "rowspan", "halign", "scope"},
    "ol": {"start"},
    "details": {"open"},
    "progress": {"value", "max"},
}
_ACTIVE = re.compile(r"<(script|iframe|object|embed|video|audio|link)\b|\son[a-z]+\s*=|javascript:", re.IGNORECASE)
_STYLE_SHEET = re.compile(r"<style\b[^<>]*>([^<]*)", re.IGNORECASE)
MAX_DEPTH, MAX_TAGS = 400, 30_000


def safe_html(source: str, notices: list[str]) -> str:
    # Parsing can take time quadratic in the number of elements, except for those of a table.
    if len(re.findall(r"<(?!/?t[dhr][\s>])/?[a-z]", source, re.IGNORECASE)) > MAX_TAGS:
        raise ValueError(f"it has over {MAX_TAGS:,} tags")
    # Named after the content: the same output keeps the same scope, and no other can claim it.
    scope = "sandbox-" + hashlib.sha256(source.encode()).hexdigest()[:10]
    dropped = bool(_ACTIVE.search(source))

    def vet(tag: str, attribute: str, value: str) -> str | None:
        nonlocal dropped
        if attribute == "style":
            return css.safe_declarations(value) or None
        if attribute == "id":
            return f"{scope}-{value}"
        if attribute == "class":  # the front end's own classes would bring its styles, and its behaviour
            return " ".join(name for name in value.split() if not name.lower().startswith(("jp-", "lm-"))) or None
        if attribute == "href":
            return value if re.match(r"https?://|mailto:", value, re.IGNORECASE) else None
        if attribute == "src":
            embedded = safe_data_url(value)
            dropped = dropped or not embedded
            return embedded
        return value

    body = nh3.clean(
        source,
        tags=_TAGS,
        clean_content_tags={"script", "style", "title", "iframe", "template", "noscript"},
        attributes=_ATTRIBUTES,
        attribute_filter=vet,
        url_schemes={"http", "https", "mailto", "data"},
    )
    _check_nesting(body)
    if dropped:
        notices.append(
            "Script or remote content in an output was dropped: a sandbox may not run or load anything here."
        )
    sheets = _STYLE_SHEET.findall(source)
    sheet = "\n".join(css.scoped_stylesheet(text, f".{scope}", f"{scope}-") for text in sheets).strip()
    body = disarm_tex(body)
    if not sheet and not re.search(" (style|class)=", body):
        return body
    style = f"<style>\n{sheet}\n</style>" if sheet else ""
    return f'<div class="{scope}" style="contain: content; overflow: auto">{style}{body}</div>'


def _check_nesting(cleaned: str) -> None:
    """Laying out takes time quadratic in the depth. In cleaned HTML every tag is real, and is closed."""
    steps = (-1 if closing else 1 for closing in re.findall(r"<(/?)(?!(?:br|hr|img|col)\b)[a-z]", cleaned))
    if max(accumulate(steps), default=0) > MAX_DEPTH:
        raise ValueError("its elements are nested too deeply")


def safe_data_url(url: str) -> str | None:
    found = re.fullmatch(r"data:image/(?:png|jpe?g|gif|webp);base64,([A-Za-z0-9+/=\s]+)", url.strip())
    try:
        picture = base64.b64decode(found[1] if found else "")
        return f"data:{check_picture(picture)};base64,{base64.b64encode(picture).decode()}"
    except ValueError:
        return None


def safe_markdown(source: str, notices: list[str]) -> dict[str, str]:
    """Markdown passes as it is if no renderer could find markup in it. Otherwise it becomes safe HTML."""
    risky = r"<[A-Za-z/!?]|!\[|\]\((?!https?://|#)|\]:|&#|&[a-z]{3,};|mermaid|\{[.#:]"
    if not re.search(risky, source, re.IGNORECASE) and not has_active_tex(source.replace("\\\\", "\\")):
        return {"text/markdown": source}
    from markdown_it import MarkdownIt

    rendered = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(source)
    return {"text/html": safe_html(rendered, notices)}
