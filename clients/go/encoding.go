package shortlist

import (
	"context"
	"fmt"
	"unicode/utf8"

	pb "shortlist/shortlistv1"
)

// Embed gives a vector for each text, in order. A text that is too long for the model is refused,
// unless the request sets Truncate.
func (c *Client) Embed(
	ctx context.Context, request *pb.EmbedRequest, options ...CallOption,
) (*pb.EmbedResponse, error) {
	if err := checkTexts(request.GetTexts()); err != nil {
		return nil, err
	}
	return unary(ctx, c, stub.Embed, request, options)
}

// Rerank scores how relevant each text is to the query. The response's Scores are in the order of
// the texts, and its Ranking has their indexes, the most relevant first.
func (c *Client) Rerank(
	ctx context.Context, request *pb.RerankRequest, options ...CallOption,
) (*pb.RerankResponse, error) {
	if !utf8.ValidString(request.GetQuery()) {
		return nil, refusal("query", notUTF8)
	}
	if err := checkTexts(request.GetTexts()); err != nil {
		return nil, err
	}
	return unary(ctx, c, stub.Rerank, request, options)
}

// checkTexts names the text that cannot be sent. gRPC would only fail with Internal.
func checkTexts(texts []string) error {
	for index, text := range texts {
		if !utf8.ValidString(text) {
			return refusal(fmt.Sprintf("texts[%d]", index), notUTF8)
		}
	}
	return nil
}
