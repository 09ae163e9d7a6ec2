"""`arfnet-zoo serve`."""

import os
from typing import Annotated

from typer import Argument, Option

from arfnet_zoo.cli import options
from arfnet_zoo.serve.limits import Limits

_KEY_VARIABLE = "ARFNET_ZOO_API_KEY"


def command(
    models: Annotated[
        list[str], Argument(metavar="MODEL...", help="Names, saved folders, Hub ids or exports.")
    ],
    host: Annotated[str, Option(help="Any but a loopback address needs a key.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    api_key: Annotated[
        str | None,
        Option(envvar=_KEY_VARIABLE, help="What clients must send as a bearer token."),
    ] = None,
    no_auth: Annotated[
        bool, Option("--no-auth", help="Serve any address without a key, open to all.")
    ] = False,
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A name besides loopback that clients use. Repeatable."),
    ] = None,
    root_path: Annotated[
        str, Option(metavar="PATH", help="The prefix that a proxy strips, such as /zoo.")
    ] = "",
    watch: Annotated[
        bool, Option("--watch", help="Swap a model in when its folder or file is replaced.")
    ] = False,
    classes: options.Classes = None,
    max_megabytes: Annotated[int, Option(help="In a request's body.")] = Limits.megabytes,
    max_pixels: Annotated[int, Option(help="In an image.")] = Limits.pixels,
    max_images: Annotated[int, Option(help="In a request.")] = Limits.images,
    max_queue: Annotated[int, Option(help="Images accepted and not yet answered.")] = Limits.queue,
) -> None:
    """Classify images over HTTP. The page at / shows the models side by side."""
    from arfnet_zoo.serve.running import serve

    limits = Limits(megabytes=max_megabytes, pixels=max_pixels, images=max_images, queue=max_queue)
    serve(
        models,
        host,
        port,
        # Typer takes an empty variable for an unset one, which would turn the key off.
        api_key=os.environ.get(_KEY_VARIABLE) if api_key is None else api_key,
        no_auth=no_auth,
        allowed_hosts=allow_host or (),
        root_path=root_path,
        watch=watch,
        classes=classes,
        limits=limits,
    )
