package azureblob

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"etcd-manager/internal/azureauth"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/store/rest"
)

const (
	accountVariable    = "AZURE_STORAGE_ACCOUNT"
	connectionVariable = "AZURE_STORAGE_CONNECTION_STRING"
	endpointVariable   = "AZURE_STORAGE_SERVICE_ENDPOINT"

	bothForms = "write azureblob://ACCOUNT/CONTAINER/PATH, or set " + accountVariable + " and write azureblob://CONTAINER/PATH"
)

// Open returns the store at account/container/path, or at container/path if env names the account.
func Open(scheme, location string, env model.Env) (store.Store, error) {
	connection, err := parseConnection(env.Get(connectionVariable))
	if err != nil {
		return nil, err
	}
	c := &container{client: rest.NewClient(rest.Timeout, nil), blockSize: blockSize}
	if err := c.locate(scheme, location, env.Get(accountVariable), connection["accountname"]); err != nil {
		return nil, err
	}
	setting, endpoint := connectionVariable+"'s endpoint", connection["blobendpoint"]
	if own := env.Get(endpointVariable); endpoint == "" && own != "" {
		setting, endpoint = endpointVariable, own
	}
	usual := cmp.Or(connection["defaultendpointsprotocol"], "https") + "://" + c.account + ".blob." + cmp.Or(connection["endpointsuffix"], "core.windows.net")
	if endpoint, err = azureauth.ParseEndpoint(setting, cmp.Or(endpoint, usual)); err != nil {
		return nil, err
	}
	c.url = endpoint + "/" + c.name
	if err := c.authorize(connection, env); err != nil {
		return nil, err
	}
	return c, nil
}

// locate reads either form of URL. Named is the account in the variable that kOps sets for
// the short form, and connected the one in the connection string, which goes with either.
func (c *container) locate(scheme, location, named, connected string) (err error) {
	first, path, _ := strings.Cut(location, "/")
	c.account, c.name, c.root = cmp.Or(named, connected), first, scheme+"://"+first
	if c.account == "" || named == "" && first == connected {
		c.account = first
		c.name, path, _ = strings.Cut(path, "/")
		c.root += "/" + c.name
	}
	const letters = "abcdefghijklmnopqrstuvwxyz0123456789"
	madeOf := func(name, allowed string, most int) bool {
		return len(name) >= 3 && len(name) <= most && strings.Trim(name, allowed) == ""
	}
	// Nothing is quoted before it is known to be a name, since it may be a key.
	switch {
	case !madeOf(c.account, letters, 24):
		return errors.New("the name of a storage account is 3 to 24 small letters and digits: " + bothForms)
	case !madeOf(c.name, letters+"-", 63):
		return errors.New("the name of a container is 3 to 63 small letters, digits and dashes: " + bothForms)
	case strings.ContainsAny(path, `?#@\`):
		return errors.New("the backup store's URL is malformed: " + bothForms + "; a signature goes in AZURE_STORAGE_SAS_TOKEN")
	case connected != "" && connected != c.account:
		return fmt.Errorf("%s is %s, but %s is for another account: unset one of them", accountVariable, c.account, connectionVariable)
	}
	c.prefix, err = store.ParsePrefix(path)
	return err
}

// parseConnection returns the fields of a connection string, by their names in lower case.
func parseConnection(text string) (map[string]string, error) {
	fields := map[string]string{}
	for part := range strings.SplitSeq(text, ";") {
		if name, value, ok := strings.Cut(part, "="); ok {
			fields[strings.ToLower(strings.TrimSpace(name))] = strings.TrimSpace(value)
		}
	}
	// A string with a signature names its account only in the endpoint.
	if u, err := url.Parse(fields["blobendpoint"]); err == nil && fields["accountname"] == "" {
		if account, _, ok := strings.Cut(u.Hostname(), ".blob."); ok && !strings.Contains(account, ".") {
			fields["accountname"] = account
		}
	}
	if text != "" && fields["accountname"] == "" && fields["blobendpoint"] == "" {
		return nil, errors.New(connectionVariable + " has neither AccountName nor BlobEndpoint: set it to all of the string, in quotes")
	}
	return fields, nil
}
