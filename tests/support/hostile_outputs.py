"""Outputs that try to run script, restyle the page or load an address. `URL` stands for a server that counts."""

_SVG = '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" {}>{}<rect width="9" height="9"/></svg>'
_RUN = "window.sprung=1"
HOSTILE = [
    ("application/javascript", _RUN),
    ("application/vnd.jupyter.widget-view+json", {"model_id": "x"}),
    ("text/vnd.mermaid", 'flowchart TD\nA@{ img: "URL" }'),
    *(
        ("text/html", html)
        for html in (
            f"<script>{_RUN}</script>",
            f'<img src=x onerror="{_RUN}">',
            '<img src="URL"><img srcset="URL 1x"><img src="/api/contents">',
            f'<iframe src="URL"></iframe><iframe srcdoc="<script>parent.{_RUN}</script>"></iframe>',
            '<link rel="stylesheet" href="URL"><meta http-equiv="refresh" content="0;URL"><base href="URL">',
            '<video src="URL" poster="URL" autoplay></video><object data="URL"></object><table background="URL"><td>',
            "<style>@import 'URL'; body, .jp-Notebook, :root { display: none } ~ * { display: none }</style>",
            "<style>b { background: url(URL); background: u\\72l(URL); background: image-set('URL' 1x) }</style><b>x</b>",
            "<style>b:is(a, body), b { color: red } } body { display: none }</style>",
            '<div style="position: fixed; inset: 0; z-index: 99; background: url(URL)">cover</div>',
            f'<a href="javascript:{_RUN}">link</a><button data-commandlinker-command="terminal:create-new">b</button>',
            f'<details open ontoggle="{_RUN}"></details><svg onload="{_RUN}"></svg>',
            f'<noscript><p title="</noscript><img src=x onerror={_RUN}>">',
            f"<math><mtext><table><mglyph><style><img src=x onerror={_RUN}>",
            "$\\style{background:url(URL)}{x}$ $&#92;href{URL}{x}$",
        )
    ),
    *(
        ("text/markdown", markdown)
        for markdown in (
            f"<script>{_RUN}</script>",
            "![x](URL)",
            "![x][r]\n\n[r]: URL",
            f"[x](javascript:{_RUN})",
            '```mermaid\nflowchart TD\nA@{ img: "URL" }\n```',
            "$\\bbox[background:url(URL)]{x}$",
        )
    ),
    ("text/latex", "$\\style{background:url(URL)}{x}$"),
    ("text/latex", "$\\def\\frac{gotcha}$"),
    ("text/latex", "$\\color{red;background:url(URL)}{x}$"),
    *(
        ("image/svg+xml", _SVG.format(*parts))
        for parts in (
            (f'onload="{_RUN}"', f"<script>{_RUN}</script>"),
            ("", '<image xlink:href="URL"/><use href="URL#a"/><rect fill="url(URL)" style="fill:url(URL)"/>'),
            (
                "",
                f'<foreignObject><img xmlns="http://www.w3.org/1999/xhtml" src="x" onerror="{_RUN}"/></foreignObject>',
            ),
            ("", "<style>@import 'URL'; body { display: none }</style>"),
        )
    ),
]
