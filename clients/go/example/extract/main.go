// Prints the cities in a document, each with its place. The first argument is the server's address.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	"shortlist"
	pb "shortlist/shortlistv1"
)

const document = "We flew to Lisbon on Monday.\n\nThen we took the train to Porto."

const schema = `{"type": "object", "required": ["cities"], "properties": {
	"cities": {"type": "array", "items": {"type": "string", "x-verbatim": true}}}}`

func main() {
	flag.Parse()
	client, err := shortlist.New(flag.Arg(0))
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	response, err := client.Extract(context.Background(), &pb.ExtractRequest{
		Document: document,
		Request: &pb.GenerateRequest{
			N:          new(int32(4)),
			Seed:       new(uint32(1)),
			Constraint: &pb.Constraint{Kind: &pb.Constraint_JsonSchema{JsonSchema: schema}},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	locate := shortlist.Locator(document)
	for _, field := range response.Best.Fields {
		for _, span := range field.Spans {
			start, end := locate(span)
			fmt.Println(field.Path, start, end, document[start:end])
		}
	}
}
