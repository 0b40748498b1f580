"""Documents that LibreOffice makes. Each has a word of its own on its first and its last page."""

import io
import json
import subprocess
import zipfile
from email.message import EmailMessage

from tests.servers._programs import find_program

_NAMESPACES = " ".join(
    f'xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
    for prefix, name in {
        **{name: name for name in ("office", "text", "table", "style", "meta", "presentation")},
        "draw": "drawing",
        "fo": "xsl-fo-compatible",
        "svg": "svg-compatible",
    }.items()
)
FLAT = f"""<?xml version="1.0" encoding="UTF-8"?>
<office:document {_NAMESPACES} xmlns:dc="http://purl.org/dc/elements/1.1/" office:version="1.2"
  office:mimetype="application/vnd.oasis.opendocument.{{kind}}">
<office:meta><dc:title>Annual report</dc:title>
<meta:initial-creator>Zoë Müller</meta:initial-creator>
</office:meta><office:automatic-styles><style:page-layout style:name="pm"/>
<style:style style:name="new" style:family="paragraph">
<style:paragraph-properties fo:break-before="page"/></style:style></office:automatic-styles>
{{styles}}<office:body><office:{{kind}}>{{body}}</office:{{kind}}></office:body></office:document>"""
_HEADER = """<office:master-styles><style:master-page style:name="Standard"
style:page-layout-name="pm"><style:header><text:p>letterhead</text:p></style:header>
</style:master-page></office:master-styles>"""
_TEXT = """<text:p>first{0} in Zürich<text:note text:note-class="footnote"><text:note-citation>1
</text:note-citation><text:note-body><text:p>footnoted</text:p></text:note-body></text:note></text:p>
<text:p>a croco-<text:line-break/>dile<text:tab/>swims<office:annotation><text:p>commented</text:p>
</office:annotation></text:p><table:table><table:table-column table:number-columns-repeated="2"/>
<table:table-row><table:table-cell><text:p>left</text:p></table:table-cell><table:table-cell>
<text:p>right</text:p></table:table-cell></table:table-row></table:table>
<text:p text:style-name="new">middle</text:p><text:p text:style-name="new">last{0}</text:p>"""
FRAME = """<draw:frame svg:width="20cm" svg:height="3cm" svg:x="1cm" svg:y="1cm" {}>
<draw:text-box><text:p>{}</text:p></draw:text-box></draw:frame>"""
_SHEET = """<table:table table:name="{0}sheet"><table:table-row>
<table:table-cell office:value-type="string"><text:p>{0}{1}</text:p></table:table-cell>
<table:table-cell office:value-type="float" office:value="4711"/></table:table-row></table:table>"""
_LOCK = {"EncryptFile": ("boolean", "true"), "DocumentOpenPassword": ("string", "sesame")}

FORMATS = ("pdf", "docx", "odt", "pptx", "odp", "xlsx", "ods", "xls", "eml")


def _flat(name):
    if name in ("pptx", "odp"):
        notes = FRAME.format('presentation:class="notes"', "spoken")
        pages = [
            f"<draw:page>{FRAME.format('', word)}<presentation:notes>{notes}</presentation:notes>"
            "</draw:page>"
            for word in (f"first{name}", *(f"slide{n}" for n in range(2, 12)), f"last{name}")
        ]
        return "fodp", FLAT.format(kind="presentation", styles="", body="".join(pages))
    if name in ("xlsx", "ods", "xls"):
        sheets = _SHEET.format("first", name) + _SHEET.format("last", name)
        return "fods", FLAT.format(kind="spreadsheet", styles="", body=sheets)
    return "fodt", FLAT.format(kind="text", styles=_HEADER, body=_TEXT.format(name))


def convert(sources, target, folder):
    office = [find_program("soffice"), f"-env:UserInstallation={folder.as_uri()}/profile"]
    command = [*office, "--headless", "--convert-to", target, *sources]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def make_samples(folder):
    """The bytes of each format, and of a PDF with a password as `locked`."""
    lock = json.dumps({key: {"type": kind, "value": one} for key, (kind, one) in _LOCK.items()})
    targets = {name: name for name in FORMATS[:-1]} | {"locked": f"pdf:writer_pdf_Export:{lock}"}
    made = {}
    for name, target in targets.items():
        suffix, text = _flat(name)
        (source := folder / f"{name}.{suffix}").write_text(text)
        convert([source], target, folder)
        made[name] = source.with_suffix("." + target.partition(":")[0]).read_bytes()
    made["eml"] = mail("firsteml, grüezi", {"notes.txt": b"lasteml"})
    return made


def mail(text, attachments):
    message = EmailMessage()
    message["Subject"], message["From"] = "Annual report", "Zoë Müller <zoe@example.org>"
    message.set_content("See the HTML part.")
    page = (
        f'<style>p {{color: red}}</style><p><a href="https://link.example">{text}</a> as said</p>'
    )
    message.add_alternative(page + " above", subtype="html", charset="latin-1", cte="8bit")
    for name, content in attachments.items():
        message.add_attachment(content, "application", "octet-stream", filename=name)
    return message.as_bytes()


def scan(text, kind="PDF", height=200):
    from PIL import Image, ImageDraw

    picture, file = Image.new("L", (900, height), 255), io.BytesIO()
    ImageDraw.Draw(picture).text((40, 60), text, fill=0, font_size=56)
    picture.save(file, kind, resolution=200)
    return file.getvalue()


def repacked(content, member, change):
    """The archive with one member passed through `change`."""
    source, file = zipfile.ZipFile(io.BytesIO(content)), io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name in source.namelist():
            archive.writestr(
                name, change(source.read(name)) if name == member else source.read(name)
            )
    return file.getvalue()
