"""e2b_private_image.py IMAGE: builds from a copy of `postgres` that needs a login."""

import sys

from e2b import BuildException, Sandbox, Template


def build(password):
    Template.build(Template().from_image(sys.argv[1], "ramet", password), "private")


try:
    build("a guess")
except BuildException as error:
    print(error)
build("open sesame")
print(Sandbox.create("private").commands.run("command -v initdb").stdout, end="")
