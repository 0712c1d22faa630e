"""An HTTP client that calls the review app as its page does."""

import re

import httpx

PASSWORD = "a long password"


class AppClient(httpx.Client):
    def __init__(self, url):
        super().__init__(base_url=url, trust_env=False, follow_redirects=True, timeout=120)

    def load_page(self, url=""):
        page = self.get(url).text
        self.headers["X-CSRF-Token"] = re.search(r'name="csrf" content="(\w+)"', page)[1]
        self.stores = re.findall(r'<option value="([0-9a-f]{32})"', page)
        return self

    def log_in(self, name, password=PASSWORD):
        response = self.load_page().post("login", json={"name": name, "password": password})
        self.load_page()
        return response

    def get_api(self, endpoint, **values):
        return self.get(f"api/{endpoint}", params={"store": self.stores[0], **values})

    def post_api(self, endpoint, **values):
        return self.post(f"api/{endpoint}", params={"store": self.stores[0]}, json=values)
